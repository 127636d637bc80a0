"""A video's whole sound comes on the player's clock."""

import av
import numpy as np
import pytest

from input_pipeline.video.sound import NoSound, mono_samples
from tests.support.clock_videos import write_clock


@pytest.mark.parametrize(
    ("name", "options", "seconds"),
    [
        ("late_sound.mkv", {"sound": (60, 100), "beeps": [70]}, 7),
        ("long_sound.mp4", {"sound": (0, 230), "beeps": [220]}, 22),
        ("offset.ts", {"start": 500, "sound": (500, 600), "beeps": [530]}, 3),
    ],
)
def test_a_beep_is_heard_at_its_time(tmp_path, name, options, seconds):
    samples = np.concatenate([*mono_samples(write_clock(tmp_path / name, **options), 8000)])
    loud = np.flatnonzero(abs(samples) > 0.2) / 8000
    assert (loud[0], loud[-1]) == pytest.approx((seconds, seconds + 0.1), abs=0.07)


def test_no_sound_and_sound_that_does_not_decode_are_refused(tmp_path):
    with pytest.raises(NoSound, match=r"a\.mp4 has no sound"):
        next(mono_samples(write_clock(tmp_path / "a.mp4"), 8000))
    content = bytearray((path := write_clock(tmp_path / "b.mp4", sound=(0, 100))).read_bytes())
    with av.open(str(path)) as container:
        for packet in filter(lambda packet: packet.size, container.demux(audio=0)):
            content[packet.pos : packet.pos + packet.size] = b"\x55" * packet.size
    path.write_bytes(content)
    with pytest.raises(NoSound, match=r"b\.mp4 has no sound that can be decoded"):
        [*mono_samples(path, 8000)]
