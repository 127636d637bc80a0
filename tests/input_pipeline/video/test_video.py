"""Decoding, `extract`, and training on a folder of videos, with a tiny ResNet."""

import json
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest

from input_pipeline.demo.files import write_demo
from input_pipeline.features.feature_folder import extract_to_folder
from input_pipeline.features.recipe import Extraction
from input_pipeline.video.clips import write_video
from input_pipeline.video.decoding import frames_of_rows
from tests.whenwhat.test_training import command, lines
from whenwhat_core.backbones.families import weights_id


def clip(path, milliseconds, rotation=0, pixel_shape=1, **container_options):
    """Frame n is shown from milliseconds[n], at brightness 20 n, with a white top left corner."""
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream("libx264", 10, options={"qp": "0"})
        stream.codec_context.width, stream.codec_context.height = 32, 16
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_shape)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, time in enumerate(milliseconds):
            pixels = np.full((16, 32, 3), 20 * number % 240, np.uint8)
            pixels[:4, :4] = 255
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbers(path, step, offsets=(0,), rows=None):
    return [
        [round(f[8, 16, 0] / 20) for f in row] for row in frames_of_rows(path, step, offsets, rows)
    ]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "http:a.mov"])
def test_frames_are_sampled_by_presentation_time(tmp_path, name):
    path = clip(tmp_path / name, [700, 800, 900, 1700, 3300, 3400, 3750])  # starts late, and stalls
    assert numbers(path, 1) == [[0], [3], [3], [5]]
    assert numbers(path, 1, (-1, 0.7), rows=[0, 2, 9]) == [[0, 2], [3, 5], [6, 6]]


def test_a_clip_under_a_second_has_a_row(tmp_path):
    assert numbers(clip(tmp_path / "a.mp4", [0]), 1) == [[0]]
    assert len(numbers(clip(tmp_path / "b.mp4", range(0, 2000, 100)), 1)) == 2


def test_frames_are_upright_and_have_square_pixels(tmp_path):
    [[turned]] = frames_of_rows(clip(tmp_path / "a.mp4", [0], rotation=-90), 1, [0])
    assert turned.shape == (32, 16, 3) and turned[1, -2, 0] > 200  # clockwise: top right
    [[wide]] = frames_of_rows(clip(tmp_path / "b.mp4", [0], pixel_shape=2), 1, [0])
    assert wide.shape == (16, 64, 3)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, save_resnet):
    return save_resnet(tmp_path_factory.mktemp("resnet"))


def test_extract_names_a_broken_video_goes_on_and_resumes(tmp_path, resnet, cli):
    (videos := tmp_path / "videos" / "more").mkdir(parents=True)
    clip(videos / "-a.1.MP4", range(0, 9500, 100))
    (videos / "b.mp4").write_text("not a video")
    clip(videos.parent / "c.mkv", [0, 100, 900], rotation=90)
    arguments = [
        "extract",
        videos.parent,
        "--backbone",
        resnet,
        "--fps",
        2,
        "--out",
        tmp_path / "out",
    ]
    assert "b.mp4 cannot be read as a video" in cli(*arguments, fails=True)
    assert {f.name: np.load(f).shape for f in (tmp_path / "out").rglob("*.[np][pa]*")} == {
        "-a.1.npy": (19, 4),
        "c.npy": (2, 4),
    }
    assert json.loads((tmp_path / "out/recipe.json").read_text()) == {
        "backbone": str(resnet),
        "step": 0.5,
        "weights": weights_id(str(resnet)),
        "word_columns": 0,
    }

    clip(videos / "b.mp4", range(0, 9500, 100), movflags="faststart")
    cli(*arguments)
    assert "Extracting 1 of 3" in cli.err
    np.testing.assert_array_equal(
        np.load(tmp_path / "out/more/b.npy"), np.load(tmp_path / "out/more/-a.1.npy")
    )
    assert "holds other features" in cli(*arguments, "--fps=1", fails=True)
    clip(videos.parent / "C.mp4", [0])
    cli(*arguments)
    assert {file.name for file in (tmp_path / "out").glob("*.npy")} == {"c.mkv.npy", "C.mp4.npy"}


def test_memory_does_not_grow_with_a_videos_length(tmp_path, resnet):
    peaks = []
    for name, seconds in {"first": 39, "short": 40, "long": 400}.items():
        write_video(tmp_path / "a.mp4", np.zeros((seconds, 16, 16, 3), np.uint8), 1)
        tracemalloc.start()
        extract_to_folder({name: tmp_path / "a.mp4"}, Extraction(str(resnet), 1), tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(np.load(tmp_path / "out/long.npy")) == 400 and peaks[2] < 1.5 * peaks[1]


def test_from_a_folder_of_videos_to_an_answer(tmp_path, resnet, cli, monkeypatch):
    write_demo(tmp_path / "data", 3, all_clips=True)
    videos, run = tmp_path / "data/videos", tmp_path / "run"
    data = {"demo_videos": 0, "train": tmp_path / "data/train.jsonl", "features": videos}
    train = command(run, train__max_steps=1, **{f"data__{k}": v for k, v in data.items()})
    monkeypatch.setattr("input_pipeline.features.video_set.DEFAULT_BACKBONE", str(resnet))
    cli(*train)
    row = lines(run / "predictions/val.jsonl")[0]
    video = videos / f"{row['vid']}.mp4"
    cli("extract", video, "--backbone", resnet, "--out", tmp_path / "out")
    files = video, tmp_path / f"out/{row['vid']}.npy"
    from_video, from_features = (cli("ground", run, file, row["query"], "--json") for file in files)
    assert from_video == from_features
    np.testing.assert_allclose(json.loads(from_video)["presence"], row["presence"], atol=2e-3)
    cli("extract", video, "--backbone", "demo", "--out", tmp_path / "other")
    assert "was extracted with demo" in cli(
        "ground", run, tmp_path / f"other/{row['vid']}.npy", "a", fails=True
    )


def test_a_tag_that_is_not_utf8_does_not_keep_a_video_from_opening(tmp_path):
    write_video(path := tmp_path / "a.mp4", np.zeros((2, 16, 16, 3), np.uint8), 1)
    assert b"Lavf" in path.read_bytes()  # the tag that names the encoder
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(list(frames_of_rows(path, 1, [0]))) == 2
