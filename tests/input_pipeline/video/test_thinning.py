"""A fast backbone decodes few frames, and skips only those that have not changed."""

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from input_pipeline.features import extraction
from input_pipeline.video import decoding
from input_pipeline.video.clips import write_video
from input_pipeline.video.decoding import frames_of_rows
from input_pipeline.video.thinning import changed_pictures
from tests.support.tiny_backbones import write_backbone

FPS, SECONDS = 24, 9


def write_counter(path, codec, options, times=None, fps=FPS):
    """Each frame's brightness is its number."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options=options, width=64, height=48)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(FPS * SECONDS) if times is None else times:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), number + 20, np.uint8))
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def x264(params):
    return "libx264", {"crf": "4", "x264-params": f"scenecut=0:b-adapt=0:{params}"}


def rough_times(path):
    rows = frames_of_rows(path, 1.0, [0.5], rough=8)
    return np.array([(picture.mean() - 20) / FPS for (picture,) in rows])


@pytest.mark.parametrize(
    ("name", "codec", "options", "most_decoded"),
    [
        ("phone.mp4", *x264("keyint=24:bframes=0"), 0.4),
        ("stream.ts", *x264("keyint=48"), 0.7),
        ("open.mkv", *x264("keyint=20:open-gop=1"), 0.4),
        ("hevc.mp4", "libx265", {"crf": "4", "x265-params": "keyint=20:log-level=none"}, 0.5),
        ("tape.mpg", "mpeg2video", {"qmax": "2", "g": "12", "bf": "2"}, 0.4),
        ("long.mp4", *x264("keyint=250"), 0.7),
        ("refresh.mp4", *x264("keyint=20:intra-refresh=1:bframes=0"), 1),
        ("intra.mov", "mjpeg", {"qmax": "2"}, 0.2),
        ("old.avi", "mpeg4", {"qmax": "2", "bf": "2"}, 1),
    ],
)
def test_a_rough_frame_is_near_its_row_and_few_are_decoded(
    tmp_path, monkeypatch, caplog, name, codec, options, most_decoded
):
    path, decoded, time_of = write_counter(tmp_path / name, codec, options), [], decoding._time_of
    monkeypatch.setattr(decoding, "_time_of", lambda *a: decoded.append(1) or time_of(*a))
    lag = np.arange(SECONDS) + 0.5 - rough_times(path)
    assert lag.min() > -0.15 and lag.max() < 1.15
    assert len(decoded) <= most_decoded * FPS * SECONDS and not caplog.records


@pytest.mark.parametrize(
    ("name", "codec", "options", "times", "most_decoded"),
    [
        ("phone.mp4", *x264("keyint=1:bframes=0"), [0, 8, 16, 24, 32, 40, 48], 7),
        ("film.mp4", *x264("keyint=10:min-keyint=10"), [0, 10, 20, 30, 40], 5),
        ("open.mkv", *x264("keyint=6:min-keyint=6:open-gop=1"), [0, 12, 18, 24, 36, 42, 48], 7),
        (
            "old.avi",
            "mpeg4",
            {"qmax": "2", "g": "5", "sc_threshold": "99999999"},
            [0, 10, 20, 25, 35, 40],
            6,
        ),
        ("screen.mp4", *x264("keyint=999:bframes=0"), [0, 8, 16, 24, 32, 40, 48], 50),
    ],
)
def test_a_quick_pass_takes_a_keyframe_in_eight_seconds_and_has_every_row(
    tmp_path, monkeypatch, name, codec, options, times, most_decoded
):
    path = write_counter(tmp_path / name, codec, options, range(50), fps=1)
    decoded, time_of = [], decoding._time_of
    monkeypatch.setattr(decoding, "_time_of", lambda *a: decoded.append(1) or time_of(*a))
    shown = [p.mean() - 20 for (p,) in frames_of_rows(path, 1.0, [0.5], rough=8, quick=True)]
    np.testing.assert_allclose(shown, np.repeat(times, np.diff([*times, 50])), atol=2.5)
    assert len(decoded) <= most_decoded


def test_a_frame_that_stays_for_long_is_not_left_out(tmp_path):
    path = write_counter(tmp_path / "screen.mp4", *x264("keyint=2:bframes=0"), [0, 10, 120, 130])
    np.testing.assert_allclose(rough_times(path)[:5], 10 / FPS, atol=0.1)


def rows_of(extractor, video):
    return np.stack([piece.row for piece in extractor.pieces([video], 1.0)][:-1])


def test_a_fast_backbone_skips_unchanged_frames_and_stays_close(tmp_path, monkeypatch):
    write_backbone(tmp_path, "siglip")
    pictures = np.full((40, 64, 64, 3), 60, np.uint8)
    pictures[30:, :16, :16] = 250  # a small thing appears
    write_video(tmp_path / "still.mp4", pictures, 1)
    fast, batches = extraction.extractor(f"{tmp_path}:fast"), []
    start = fast._start
    monkeypatch.setattr(fast, "_start", lambda rows: batches.append(len(rows)) or start(rows))
    rows = rows_of(fast, tmp_path / "still.mp4")
    assert sum(batches) == 4  # rows 0, 10, 20 and 30
    assert np.flatnonzero(np.diff(rows, axis=0).any(1)).tolist() == [29]
    exact = rows_of(extraction.extractor(str(tmp_path)), tmp_path / "still.mp4")
    assert rows.shape == exact.shape and not np.array_equal(rows, exact)
    assert np.corrcoef(rows[0], exact[0])[0, 1] > 0.9


def scene(kind, with_event):
    """1280 x 720. Each event changes no 8 x 8 block of the shrunk picture by over 4%."""
    ground, sky = {"night": (14, 28), "slide": (255, 60)}.get(kind, (110, 200))
    image = Image.new("RGB", (1280, 720), (ground,) * 3)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 1280, 100), (sky,) * 3)
    if kind == "slide":
        title = "Holiday schedule" if with_event else "Quarterly revenue"
        draw.text((80, 130), title, (60, 60, 60), font_size=24)
    elif kind == "night":
        draw.ellipse((40, 20, 100, 80), (255, 255, 255))  # a lamp
    if with_event and kind == "night":
        draw.ellipse((700, 350, 850, 430), (21, 21, 21))
    if with_event and kind == "small":
        draw.rectangle((700, 400, 722, 412), (200, 30, 30))
    if with_event and kind == "faint":
        draw.rectangle((500, 300, 800, 500), (113, 113, 113))
    return np.asarray(image.resize((160, 160), Image.Resampling.BICUBIC))


def computed_rows(pictures, noise=0):
    rng = np.random.default_rng(0)
    noisy = [np.rint(p + rng.normal(0, noise, p.shape)).clip(0, 255) for p in pictures]
    given = changed_pictures(picture.astype(np.uint8) for picture in noisy)
    return [row for row, picture in enumerate(given) if picture is not None]


@pytest.mark.parametrize("kind", ["night", "small", "slide", "faint"])
def test_a_slight_event_is_not_taken_for_an_unchanged_frame(kind):
    pictures = [scene(kind, 4 <= row < 8) for row in range(12)]
    assert computed_rows(pictures) == [0, 4, 8]
    for noise in (1, 3):
        assert {4, 8} <= set(computed_rows(pictures, noise))


def test_noise_is_no_change_but_a_row_is_repeated_only_nine_times():
    assert computed_rows([scene("small", False)] * 25, noise=1) == [0, 10, 20]


def test_a_slow_change_of_the_whole_picture_is_not_taken_for_noise():
    assert computed_rows([scene("small", False) + row for row in range(6)]) == [0, 2, 4]
