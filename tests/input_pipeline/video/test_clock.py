"""Each row holds the frame that a player shows at its time, and broken files are reported."""

import math
import re
from fractions import Fraction

import av
import numpy as np
import pytest

from input_pipeline.demo.backbone import DemoBackbone
from input_pipeline.video.pixels import PixelRows
from input_pipeline.video.timeline import Timeline, duration_of
from tests.support.clock_videos import numbers_shown, write_clock
from whenwhat_core.errors import InputError

EVERY_SECOND = list(range(0, 100, 10))
CODECS = {
    "mp4": ["libx264", "mpeg4"],
    "mov": ["libx264", "mjpeg"],
    "mkv": ["libx264", "mpeg4", "ffv1"],
    "webm": ["libvpx"],
    "ts": ["libx264", "mpeg2video"],
    "mpg": ["mpeg2video"],
    "flv": ["libx264", "flv"],
    "avi": ["libx264", "mpeg4", "mjpeg"],
    "wmv": ["wmv2"],
}


@pytest.mark.parametrize("seed", range(54))
def test_each_row_is_the_frame_on_show(tmp_path, seed, caplog):
    rng, ending = np.random.default_rng(seed), [*CODECS][seed % len(CODECS)]
    codec = str(rng.choice(CODECS[ending]))
    rates = [24, 25, Fraction(30_000, 1001), 50] + [5, Fraction(25, 2)] * (codec != "mpeg2video")
    fps, frames = Fraction(rng.choice(np.array(rates, object))), int(rng.integers(20, 90))
    # AVI has no timestamps to offset, and only MP4 and Matroska have a display matrix.
    offset, late = (0, 0) if ending == "avi" else map(int, rng.choice([0, 17, 140], 2))
    turns, mirrored = map(int, rng.integers([4, 2]) * (ending in ("mp4", "mov", "mkv")))
    sound = (offset, offset + late + int(rng.integers(10, 200))) if late else None
    path = write_clock(
        tmp_path / f"clock.{ending}",
        frames,
        fps=fps,
        codec=codec,
        start=offset + late,
        sound=sound,
        turns=turns,
        mirrored=bool(mirrored),
        b_frames=int(rng.choice([0, 2])),
    )
    # The sound's encoder starts a few milliseconds early, and the clock starts with it.
    with av.open(str(path)) as container:
        first = next(container.demux(video=0))
        lead = first.pts * first.time_base - Fraction(container.start_time, 10**6) if late else 0
    assert lead == pytest.approx(late / fps, abs=0.15)

    step, end = float(rng.choice([0.23, 0.5, 1])), float(lead + frames / fps)
    shown = numbers_shown(path, step)
    assert duration_of(path) == pytest.approx(end, abs=2e-3)
    assert (len(shown) - 1) * step < end <= len(shown) * step + 2e-3
    for row, number in enumerate(shown):  # some containers round times to a millisecond
        first, last = (math.floor((row * step + error - lead) * fps) for error in (0, 2e-3))
        assert max(first, 0) <= number <= max(last, 0)
    assert not caplog.records


def test_a_picture_that_starts_after_the_sound_keeps_its_time(tmp_path):
    path = write_clock(tmp_path / "a.mp4", start=30, sound=(0, 100))
    assert numbers_shown(path) == [0, 0, 0, *EVERY_SECOND]


@pytest.mark.parametrize("second_start", [0, 100_000])
@pytest.mark.parametrize(("ending", "codec"), [("mpg", "mpeg2video"), ("ts", "libx264")])
def test_time_runs_on_where_timestamps_restart(tmp_path, ending, codec, second_start):
    parts = [
        write_clock(tmp_path / f"{n}.{ending}", fps=25, codec=codec, first=100 * n, start=start)
        for n, start in enumerate([500, second_start])
    ]
    (path := tmp_path / f"joined.{ending}").write_bytes(b"".join(p.read_bytes() for p in parts))
    assert numbers_shown(path) == list(range(0, 200, 25))
    assert duration_of(path) == pytest.approx(8)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_b_frames_in_an_avi_keep_their_times(tmp_path, codec):
    assert numbers_shown(write_clock(tmp_path / "a.avi", codec=codec), 0.1) == list(range(100))


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi"])
def test_the_duration_is_exact_and_takes_few_packets(tmp_path, monkeypatch, ending):
    path, read, advance = write_clock(tmp_path / f"a.{ending}", 301, fps=25), [], Timeline._advance
    monkeypatch.setattr(Timeline, "_advance", lambda *a: read.append(1) or advance(*a))
    assert duration_of(path) == pytest.approx(12.04) and len(read) < 40


def test_a_live_recording_has_its_true_duration(tmp_path):
    path = write_clock(tmp_path / "a.webm", codec="libvpx", live="1")
    with av.open(str(path)) as container:
        assert container.duration is None
    assert duration_of(path) == pytest.approx(10)
    assert len(PixelRows(path, DemoBackbone(), 0.5)) == 20


@pytest.mark.parametrize(("ending", "codec"), [("wmv", "wmv2"), ("mkv", "libx264"), ("flv", "flv")])
def test_sound_may_outlast_the_picture(tmp_path, ending, codec, caplog):
    path = write_clock(tmp_path / f"a.{ending}", codec=codec, sound=(0, 150))
    assert numbers_shown(path) == EVERY_SECOND and not caplog.records


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("index_last.mp4", {}),
        ("index_first.mp4", {"movflags": "faststart"}),
        ("an_hour.mp4", {"movflags": "faststart", "frames": 240, "fps": Fraction(1, 15)}),
        ("fragments.mp4", {"movflags": "frag_keyframe+empty_moov+skip_trailer"}),
        ("a.mkv", {}),
        ("live.webm", {"codec": "libvpx", "live": "1"}),
        ("a.avi", {}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.flv", {"codec": "flv"}),
        ("a.ts", {}),
        ("a.mpg", {"codec": "mpeg2video", "fps": 25}),
        ("a.gif", {"codec": "gif"}),
    ],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, options):
    whole = (path := write_clock(tmp_path / name, **options)).read_bytes()
    assert numbers_shown(path, 60)[0] == 0
    for share in (0.51, 0.96):
        path.write_bytes(whole[: int(share * len(whole)) | 1])
        for read in (numbers_shown, duration_of):
            with pytest.raises(InputError, match=f"{name} is cut short"):
                read(path)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_an_unfinished_download_of_the_full_size_is_refused(tmp_path, name, options):
    whole = (path := write_clock(tmp_path / name, 250, **options)).read_bytes()
    path.write_bytes(whole[: len(whole) * 2 // 3].ljust(len(whole), b"\0"))
    with pytest.raises(InputError, match="is cut short"):
        numbers_shown(path)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.avi", {}), ("a.mkv", {"cluster_time_limit": "900"})]
)
def test_a_lost_block_costs_a_warning_with_its_time(tmp_path, name, options, caplog):
    path = write_clock(tmp_path / name, 200, **options)
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][100]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(512))
    shown = numbers_shown(path)
    (warning,) = caplog.messages
    start, end = map(
        float, re.search(rf"{name} is damaged from (\S+) to (\S+) s", warning).groups()
    )
    assert len(shown) == 20 and 8 < start <= 10 < end < 14
    assert all(number == 10 * row or start <= row <= end for row, number in enumerate(shown))


def test_a_file_that_is_mostly_damage_is_refused(tmp_path):
    path = write_clock(tmp_path / "a.mp4")
    content = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        for packet in [*container.demux()][20:90]:
            content[packet.pos : packet.pos + 4] = b"\x7f" * 4
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4 is too damaged"):
        numbers_shown(path)
