"""Clips hold exactly the frames that a player shows, and the sound that goes with them."""

import re
from fractions import Fraction

import av
import numpy as np
import pytest

from input_pipeline.video import clips
from input_pipeline.video.clips import write_video
from input_pipeline.video.containers import video_stream
from input_pipeline.video.timeline import Timeline, duration_of
from tests.support.clock_videos import dial, number_on, numbers_shown, write_clock
from whenwhat_core.errors import InputError


def cut(path, start, end):
    with (clip := path.with_name("clip.mp4")).open("wb") as file:
        clips.write_clip(path, start, end, file)
    return clip


def stored_numbers(path):
    """By PyAV alone, which applies no rotation."""
    with av.open(str(path)) as container:
        return [number_on(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def beeps(path):
    """The seconds at which the sound turns loud, and at which it ends."""
    with av.open(str(path)) as container:
        frames = [*container.decode(audio=0)]
    loud = np.flatnonzero(abs(np.concatenate([f.to_ndarray()[0] for f in frames])) > 0.2) / 48_000
    onsets = frames[0].time + loud[np.diff(loud, prepend=-1) > 0.1]
    return onsets.tolist(), frames[-1].time + frames[-1].samples / 48_000


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"turns": 1, "mirrored": True}),
        ("late.mp4", {"start": 50, "sound": (0, 250)}),
        ("offset.mkv", {"start": 140, "fps": Fraction(30_000, 1001)}),
        ("live.webm", {"codec": "libvpx", "live": "1"}),
        ("hevc.mov", {"codec": "libx265"}),
        ("a.avi", {}),
        ("open_gop.avi", {"codec": "mpeg4"}),
        ("a.ts", {"start": 500}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("raw.h264", {}),
    ],
)
def test_a_clip_has_the_frames_on_show(tmp_path, name, options):
    path = write_clock(tmp_path / name, 200, **{"fps": 25} | options)
    shown = numbers_shown(path, 0.01)
    for start, end in [(0, 30), (213, 290), (399, 440), (441, 447), (len(shown) - 50, 2000)]:
        expected = [*dict.fromkeys(shown[start:end])]
        assert stored_numbers(cut(path, start / 100, (end - 0.5) / 100)) == expected
        assert number_on(clips.picture_at(path, start / 100)) == expected[0]
    assert number_on(clips.picture_at(path, 99)) == 199
    with video_stream(path) as stream:
        assert Timeline(path, stream).duration() == pytest.approx(duration_of(path))
    with pytest.raises(InputError, match=r"before 99\.00 s"):
        cut(path, 99, 100)


def test_a_clip_runs_on_where_timestamps_restart(tmp_path):
    parts = [
        write_clock(tmp_path / f"{n}.ts", fps=25, first=100 * n, start=500).read_bytes()
        for n in range(2)
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert stored_numbers(cut(path, 3, 5)) == [*range(75, 125)]
    assert stored_numbers(cut(path, 6, 7)) == [*range(150, 175)]


@pytest.mark.parametrize("ending", ["mp4", "mkv", "ts", "avi"])
def test_the_sound_stays_with_its_frames(tmp_path, ending):
    """It beeps at frames 100 and 125, and ends at frame 150."""
    codec = "mpeg4" if ending == "avi" else "libx264"
    path = write_clock(
        tmp_path / f"a.{ending}", 200, fps=25, codec=codec, sound=(0, 150), beeps=(100, 125)
    )
    # Only MP4 and Matroska say how long the sound's encoder waited.
    slack = 0.003 if ending in ("mp4", "mkv") else 0.07
    onsets, end = beeps(clip := cut(path, 3.61, 7))
    assert onsets == pytest.approx([0.4, 1.4], abs=slack)  # the first frame began at 3.6 s
    assert duration_of(clip) == pytest.approx(3.4) and end == pytest.approx(3.4, abs=0.03)


def test_joined_clips_keep_their_frames_and_sound_whatever_their_sizes_and_rates(tmp_path):
    loud = write_clock(tmp_path / "a.mp4", fps=25, sound=(0, 100), beeps=(30, 80))
    silent = write_clock(tmp_path / "b.mkv", fps=10, first=100, turns=1)
    write_video(tall := tmp_path / "c.mp4", np.full((5, 16, 8, 3), 255, np.uint8), 5)
    with (path := tmp_path / "joined.mp4").open("wb") as file:
        clips.write_joined([(tall, 0, 9), (loud, 1, 2), (silent, 2, 2.5), (loud, 3, 3.6)], file)
    with av.open(str(path)) as container:
        frames = [(f.time, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
    times, pictures = zip(*frames, strict=True)
    assert [*map(number_on, pictures[5:])] == [*range(25, 50), *range(120, 125), *range(75, 90)]
    assert np.diff(times) == pytest.approx([0.2] * 5 + [0.04] * 25 + [0.1] * 5 + [0.04] * 14)
    assert (pictures[0][16, :, 0] > 128).tolist() == [False] * 24 + [True] * 16 + [False] * 24
    onsets, end = beeps(path)
    assert onsets == pytest.approx([1.2, 2.7], abs=0.003) and end == pytest.approx(3.1, abs=0.03)


def test_a_frame_that_stays_long_is_cut_where_asked(tmp_path):
    """As in a screen recording. The index points to the keyframe at 60 s from 1 s on."""
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream(
            "libx264", 10, options={"x264-params": "keyint=10:scenecut=0"}
        )
        stream.codec_context.height, stream.codec_context.width = dial(0).shape[:2]
        for number in range(20):
            frame = av.VideoFrame.from_ndarray(dial(number), format="rgb24")
            frame.pts = number if number < 10 else 590 + number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    clip = cut(path, 55, 60.2)
    assert numbers_shown(clip, 0.1) == [9] * 50 + [10, 11]


def test_colours_are_kept(tmp_path):
    write_video(path := tmp_path / "a.mp4", np.full((2, 32, 32, 3), (200, 40, 90), np.uint8), 1)
    assert clips.picture_at(cut(path, 0, 1), 0)[9, 9] == pytest.approx([200, 40, 90], abs=4)


def test_a_preview_starts_where_asked_and_comes_in_pieces(tmp_path):
    path = write_clock(tmp_path / "a.avi", codec="mpeg4", sound=(0, 100))
    media_type, pieces = clips.preview(path, 4)
    pieces = [*pieces]
    assert "mp4a" in media_type and len(pieces) > 10
    (tmp_path / "preview.mp4").write_bytes(b"".join(pieces))
    assert stored_numbers(tmp_path / "preview.mp4") == [*range(40, 100)]


def write_with_sound(path, pieces):
    """Eight seconds of picture. Each piece of sound is (start, end, sample rate, layout).

    A piece beeps half a second after its start.
    """
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 10, width=32, height=32)
        sound = container.add_stream("mp2", 48_000)
        packets = []
        for start, end, rate, layout in pieces:
            encoder = av.CodecContext.create("mp2", "w")
            encoder.sample_rate, encoder.layout, encoder.format = rate, layout, "s16"
            samples = np.zeros(((end - start) * rate, encoder.layout.nb_channels), np.int16)
            samples[rate // 2 :][:1600] = 20_000 * np.sin(np.arange(1600) / 4)[:, None]
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), layout=layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start * rate
            for packet in encoder.encode(frame) + encoder.encode():
                packet.stream = sound
                packets.append(packet)
        for number in range(80):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = number
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


@pytest.mark.parametrize("start", [0, 1.2])
def test_the_sound_keeps_its_time_through_gaps_and_changes_of_format(tmp_path, start):
    pieces = [(1, 2, 48_000, "stereo"), (4, 5, 48_000, "stereo"), (5, 7, 32_000, "mono")]
    onsets, end = beeps(cut(write_with_sound(tmp_path / "a.mkv", pieces), start, 8))
    assert np.add(onsets, start) == pytest.approx([1.5, 4.5, 5.5], abs=0.05)
    assert end + start == pytest.approx(8, abs=0.03)


def write_two_tracks(path, undecodable):
    """Track n beeps at n + 1 seconds. The `undecodable` ones are labelled as Apple's APAC."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 1, width=32, height=32)
        tracks = [container.add_stream("aac", 48_000, layout="mono") for _ in range(2)]
        for number, track in enumerate(tracks):
            samples = np.zeros((1, 3 * 48_000), np.float32)
            samples[0, (number + 1) * 48_000 :][:4800] = 0.6 * np.sin(np.arange(4800) / 4)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            container.mux(track.encode(frame) + track.encode())
        for _ in range(3):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        container.mux(video.encode())
    content = bytearray(path.read_bytes())
    for old, new in [(b"mp4a", b"apac"), (b"esds", b"free")]:
        places = [match.start() for match in re.finditer(old, content)]
        for track in undecodable:
            content[places[track] : places[track] + 4] = new
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(("undecodable", "beep"), [(0, 2), (1, 1)])
def test_a_clip_takes_the_sound_that_can_be_decoded(tmp_path, caplog, undecodable, beep):
    onsets, _ = beeps(cut(write_two_tracks(tmp_path / "a.mp4", [undecodable]), 0, 3))
    assert onsets == pytest.approx([beep], abs=0.01) and not caplog.records


def test_sound_with_no_decoder_costs_a_warning(tmp_path, caplog):
    with av.open(str(cut(write_two_tracks(tmp_path / "a.mp4", [0, 1]), 0, 3))) as container:
        assert not container.streams.audio
    assert "a.mp4 has sound that FFmpeg cannot decode" in caplog.text


def test_damaged_sound_costs_a_warning(tmp_path, caplog):
    content = bytearray((path := write_two_tracks(tmp_path / "a.mp4", [1])).read_bytes())
    with av.open(str(path)) as container:
        for packet in filter(lambda packet: packet.size, container.demux(audio=0)):
            content[packet.pos : packet.pos + packet.size] = b"\x55" * packet.size
    path.write_bytes(content)
    assert beeps(cut(path, 0, 3))[0] == []
    assert "a.mp4 has damaged sound" in caplog.text


@pytest.mark.parametrize(("field_order", "first_field"), [("tff", 0), ("bff", 1)])
def test_an_interlaced_video_gives_a_clip_with_no_combing(tmp_path, field_order, first_field):
    """A bar moves 8 pixels from each field to the next."""
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        options = {"crf": "4", "x264-params": f"{field_order}=1"}
        stream = container.add_stream("libx264", 25, options=options, width=192, height=64)
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(None, 192, 64, "rgb24", time_base=Fraction(1, 25)),
            graph.add("setfield", field_order),
            graph.add("buffersink"),
        ).configure()
        for number in range(10):
            pixels = np.zeros((64, 192, 3), np.uint8)
            pixels[first_field::2, 16 * number :][:, :16] = 255
            pixels[1 - first_field :: 2, 16 * number + 8 :][:, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = number
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    with av.open(str(cut(path, 0.08, 0.4))) as container:
        pictures = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    pictures.append(clips.picture_at(path, 0.2)[..., 0])
    for picture, number in zip(pictures, [*range(2, 10), 5], strict=True):
        bar = np.arange(192) // 16 == number
        assert ((picture[4:-4] > 128) == bar).all()
