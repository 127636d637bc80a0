"""The quick first pass over a library, and the full pass after it."""

import json

import av
import numpy as np
import pytest

import whenwhat
from input_pipeline.features.extraction import FrameExtractor
from tests.support.colour_videos import COLOURS
from whenwhat.search import library as library_module

FPS, SECONDS = 4, 40
GREEN = 24  # the second from which the video is green for eight


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A video whose every frame differs, with keyframes between the middles of its rows."""
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "videos").mkdir()
    options = {"crf": "4", "x264-params": "scenecut=0:keyint=16:min-keyint=16"}
    with av.open(str(tmp_path / "videos/a.mp4"), "w") as container:
        stream = container.add_stream("libx264", FPS, options=options, width=32, height=32)
        for n in range(FPS * SECONDS):
            picture = np.full((32, 32, 3), COLOURS["g" if 0 <= n / FPS - GREEN < 8 else "r"], "u1")
            picture[n % 7 * 4 :][:4, :8] = 0
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return tmp_path / "videos"


@pytest.fixture
def computed(monkeypatch):
    """How many pictures each batch gives to the network."""
    counts, start = [], FrameExtractor._start
    monkeypatch.setattr(
        FrameExtractor, "_start", lambda self, rows: counts.append(len(rows)) or start(self, rows)
    )
    return counts


def test_the_full_pass_keeps_its_rows_and_ends_as_it_would_have_alone(
    folder, models, computed, monkeypatch, tmp_path
):
    library = whenwhat.Library(folder, models["clip"])
    library.update(quick=True)
    best = library.search(["green"])[0][0]
    assert best.rough and GREEN <= best.peak < GREEN + 8 and library.rough_videos == {"a"}
    assert sum(computed) == SECONDS // 8 and library.videos["a"].duration == SECONDS

    library.update()
    assert not library.search(["green"])[0][0].rough and not library.rough_videos
    assert sum(computed) <= SECONDS + 1  # only the very first frame is in no row
    (features,), (rows,) = tmp_path.glob("cache/**/*.npy"), tmp_path.glob("cache/**/*.rows")
    assert rows.stat().st_size == np.load(features).size * 2

    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "other"))
    whenwhat.Library(folder, models["clip"]).update()
    np.testing.assert_allclose(np.load(features), np.load(*tmp_path.glob("other/**/*.npy")), 1e-6)


def test_it_can_be_searched_while_the_full_pass_runs(folder, models, monkeypatch):
    monkeypatch.setattr(library_module, "LARGE_SECONDS_ON_CPU", SECONDS)
    library, seen = whenwhat.Library(folder, models["clip"]), []
    library.update(lambda progress: seen.append((progress.is_quick, len(library.rough_videos))))
    assert seen == [(True, 0)] * SECONDS + [(False, 1)] * SECONDS


def test_search_stops_after_it_only_in_a_large_library(folder, models, cli, computed, monkeypatch):
    run = f"--run={models['clip']}"

    def is_rough():
        return json.loads(cli("search", folder, "green", run, "--json"))["moments"][0]["rough"]

    with monkeypatch.context() as patch:
        patch.setattr(library_module, "LARGE_SECONDS_ON_CPU", SECONDS)
        assert is_rough() and f"whenwhat index {folder} --run {models['clip']}" in cli.err
        cli("index", folder, run, "--quick")
        assert is_rough() and sum(computed) == SECONDS // 8
    assert not is_rough() and "whenwhat index" not in cli.err

    computed.clear()
    whenwhat.Library(folder, models["clip"]).remove_index()
    for _ in ("from the features", "from the index"):  # what is whole does not become rough
        cli("index", folder, run, "--quick")
        assert not whenwhat.Library(folder, models["clip"]).rough_videos and not computed
        cli("cache", "--clear")
