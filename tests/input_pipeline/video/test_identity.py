"""Features belong to a video's content and a backbone's weights, in `--out` and in the cache."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from input_pipeline.config import DataConfig
from input_pipeline.features.collection import open_collection
from input_pipeline.features.origin import Extraction
from input_pipeline.features.prediction_input import read_video
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.sources import fit_recipe, open_videos
from input_pipeline.video import content, extraction
from input_pipeline.video.extraction import extractor
from input_pipeline.video.feature_cache import cached_features
from input_pipeline.video.feature_folder import extract_to_folder
from input_pipeline.video.finding import find_videos
from tests.support.clock_videos import write_clock
from whenwhat_core.errors import InputError

DEMO = Extraction("demo", 1.0)
RECIPE = Recipe((Stream("videos", 43, "demo"),), 1.0, normalize=False)


@pytest.fixture(autouse=True)
def _in_a_folder_with_its_own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are extracted in full."""
    names, original = [], extraction.frames_of_rows

    def frames_of_rows(path, step, offsets, rows):
        names.extend([path.name] if rows is None else [])
        return original(path, step, offsets, rows)

    monkeypatch.setattr(extraction, "frames_of_rows", frames_of_rows)
    return names


def video(path, first):
    """All have the same size, and each `first` gives other features."""
    return write_clock(path, 3, fps=1, codec="rawvideo", first=first, format="avi")


def rows_by_name(folder, recipe):
    collection = open_collection([Path(folder)], recipe, None, {})
    return {item.name: video.rows for item, video in collection.read(collection.items)}


def features_of(path, backbone="demo"):
    return extractor(str(backbone)).features(path, 1.0)


def into_folder(videos, recipe=DEMO):
    assert not extract_to_folder(find_videos(videos), recipe, videos.parent / "out")
    source = FeatureSource(videos.parent / "out")
    return {name: source.read(name) for name in source.names}


def into_cache(videos, recipe=DEMO):
    files, errors = cached_features(videos, find_videos(videos), recipe)
    assert not errors
    return {name: np.load(file) for name, file in files.items()}


def assert_right(features, videos, backbone="demo"):
    expected = {name: features_of(path, backbone) for name, path in find_videos(videos).items()}
    np.testing.assert_equal(features, expected)


both_ways = pytest.mark.parametrize("update", [into_folder, into_cache])


@both_ways
def test_moved_renamed_and_swapped_videos_are_not_extracted_again(tmp_path, update, decoded):
    videos = tmp_path / "videos"
    for first, name in enumerate(["a", "b", "c", "2023/clip", "2024/clip"], start=1):
        video(videos / f"{name}.avi", 10 * first)
    assert len(update(videos)) == len(decoded) == 5
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b"), ("c", "2023/d")]:
        (videos / f"{old}.avi").rename(videos / f"{new}.avi")
    shutil.copy(videos / "a.avi", videos / "copy.avi")
    update(videos)
    features = update(videos.rename(tmp_path / "moved"))
    assert len(decoded) == 5
    assert_right(features, tmp_path / "moved")


@both_ways
def test_a_folder_moved_into_anothers_place_gets_its_own_features(tmp_path, update):
    day1, day2 = (video(tmp_path / f"day{n}/clip.avi", 10 * n).parent for n in (1, 2))
    update(day1)
    day1.rename(tmp_path / "archive")
    assert_right(update(day2.rename(day1)), day1)
    assert_right(update(tmp_path / "archive"), tmp_path / "archive")


@both_ways
def test_a_replacement_of_the_same_size_and_date_is_extracted(tmp_path, update, monkeypatch):
    monkeypatch.setattr(content, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(content, "_SAMPLE_BYTES", 1)  # so that sampling sees no difference
    path = video(tmp_path / "videos/a.avi", 10)
    update(path.parent)
    before = path.stat()
    video(path, 20)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_right(update(path.parent), path.parent)


def test_a_known_video_is_not_read_again_even_if_renamed(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "SETTLING_SECONDS", 0)
    path = video(tmp_path / "a.avi", 10)
    with content.content_ids() as ids:
        first = ids.of(path)
    monkeypatch.setattr(content, "hash_of", None)
    with content.content_ids() as ids:
        assert ids.of(path) == ids.of(path.rename(tmp_path / "b.avi")) == first


def test_superseded_features_leave_the_cache(tmp_path, monkeypatch, decoded):
    videos = video(tmp_path / "videos/kept.avi", 1).parent

    def cached():
        into_cache(videos)
        return len([*tmp_path.glob("cache/extracted/*/*.npy")])

    for first in (10, 20, 30):
        video(videos / "a.avi", first)
        assert cached() == 2
    for first in (40, 50, 60):  # the file before may only have moved, so its features stay
        video(tmp_path / "new.avi", first).replace(videos / "a.avi")
        assert cached() == 3
    (videos / "a.avi").unlink()
    assert cached() == 3
    monkeypatch.setattr(content, "MISSING_SECONDS", 0)
    assert cached() == 1 and decoded.count("kept.avi") == 1


def test_same_names_in_subfolders_are_trained_on_and_searched(tmp_path):
    files = [video(tmp_path / f"videos/{year}/clip.avi", year % 100) for year in (2023, 2024)]
    np.save(tmp_path / "videos/stray.npy", np.ones(3))
    ids = ["2023/clip.avi", "2024\\clip"]
    into_folder(tmp_path / "videos")
    expected = [features_of(file).astype(np.float16) for file in files]
    for folder in ("videos", "out"):
        data = DataConfig(features=folder, backbone="demo", normalize=False)
        recipe = fit_recipe("features", data, ids)
        records = [SimpleNamespace(video=name, duration=None) for name in ids]
        videos = open_videos("features", data, recipe, records, None)
        np.testing.assert_equal([videos.take(0), videos.take(1)], expected)
        found = rows_by_name(folder, recipe)
        np.testing.assert_equal(found, {"2023/clip": expected[0], "2024/clip": expected[1]})
        np.testing.assert_equal(read_video(folder, recipe, None, None, ids[1])[0], expected[1])
    with pytest.raises(InputError, match="a row every 1 s"):
        read_video("out/2023/clip.npy", Recipe(RECIPE.streams, 2.0, False), None, None, None)


def test_features_follow_the_weights_and_not_their_folder(tmp_path, save_resnet, decoded):
    path, first = video(tmp_path / "videos/a.avi", 10), save_resnet(tmp_path / "first")
    into_folder(path.parent, Extraction(str(first), 1.0))
    recipe = fit_recipe("features", DataConfig(features="videos", backbone=str(first)), ["a"])

    moved = first.rename(tmp_path / "moved")
    there = Extraction(str(moved), 1.0)
    into_folder(path.parent, there)
    for folder in ("videos", "out"):
        assert (
            fit_recipe("features", DataConfig(features=folder, backbone=str(moved)), ["a"])
            == recipe
        )
    assert len(read_video("out/a.npy", recipe, None, None, None)[0]) == 3 and len(decoded) == 2

    recipe = fit_recipe("features", DataConfig(features="videos", backbone=str(moved)), ["a"])
    save_resnet(moved, seed=1)
    with pytest.raises(InputError, match="holds other features"):
        into_folder(path.parent, there)
    for source in (path, path.parent):
        with pytest.raises(InputError, match="not those that the run was trained with"):
            read_video(source, recipe, None, None, "a")
    extract_to_folder({"a": path}, there, tmp_path / "new")
    with pytest.raises(InputError, match="features of other weights"):
        read_video("new/a.npy", recipe, None, None, None)
    assert_right(into_cache(path.parent, there), path.parent, moved)
    assert len([*tmp_path.glob("cache/extracted/*/*.npy")]) == 1


def test_a_run_that_recorded_no_weights_goes_by_the_backbones_name():
    old, new = Stream("a", 4, "resnet"), Stream("b", 4, "resnet", "1234")
    assert old == new != Stream("b", 4, "resnet", "5678") and old != Stream("a", 4, "clip", "1234")


def old_folder(out, features, backbone="demo"):
    """As version 0.1 wrote it: flat, and with nothing but the backbone's name and the step."""
    out.mkdir()
    (out / "recipe.json").write_text(json.dumps({"backbone": str(backbone), "step": 1.0}))
    (out / ".lock").touch()
    for name, rows in features.items():
        np.save(out / f"{name}.npy", rows)


def test_an_old_folder_opens_and_resumes_with_only_what_is_right(tmp_path, decoded):
    names = ["top", "sub/deep", "sub/wrong", "2023/clip", "2024/clip", "later"]
    files = {n: video(tmp_path / f"videos/{n}.avi", 10 * i) for i, n in enumerate(names, start=1)}
    sources = {"top": "top", "deep": "sub/deep", "wrong": "top", "clip": "2024/clip"}
    old = {name: features_of(files[source]) for name, source in sources.items()}
    old_folder(tmp_path / "out", old | {"later": features_of(files["later"])})
    assert len(rows_by_name("out", RECIPE)) == 5
    decoded.clear()
    assert not extract_to_folder({"top": files["top"]}, DEMO, tmp_path / "out")
    features = into_folder(tmp_path / "videos")
    assert sorted(decoded) == ["clip.avi", "wrong.avi"]
    assert_right(features, tmp_path / "videos")
    assert FeatureSource(tmp_path / "out").ids.find("deep") == "sub/deep"


def test_a_name_that_is_not_utf8_is_spelled_out_in_old_and_new_folders(tmp_path, decoded):
    name = os.fsdecode(b"caf\xe9")
    path = video(tmp_path / "videos/a.avi", 10).rename(tmp_path / f"videos/{name}.avi")
    old_folder(tmp_path / "out", {name: features_of(path)})
    decoded.clear()
    assert list(into_folder(path.parent)) == ["caf%e9"] and not decoded


def test_an_old_folder_is_not_mixed_with_features_of_other_weights(tmp_path, save_resnet):
    a, b = (video(tmp_path / f"videos/{name}.avi", ord(name)) for name in "ab")
    resnet = save_resnet(tmp_path / "resnet")
    old_folder(tmp_path / "out", {v.stem: features_of(v, resnet) for v in (a, b)}, resnet)
    recipe = Extraction(str(save_resnet(resnet, seed=1)), 1.0)
    for videos in ({"a": a}, {"new": video(tmp_path / "new.avi", 1)}):
        with pytest.raises(InputError, match="other weights"):
            extract_to_folder(videos, recipe, tmp_path / "out")
    assert_right(into_folder(a.parent, recipe), a.parent, resnet)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recipe.json", '{"eggs": 2}'),
        ("recipe.json", '{"backbone": "demo", "step": 1, "note": "mine"}'),
        ("recipe.json", '{"backbone": "b", "step": 1}'),
        ("z.npy", ""),
    ],
)
def test_a_folder_with_a_users_own_features_or_recipe_is_refused(tmp_path, name, text):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text(text)
    with pytest.raises(InputError, match="Choose another folder"):
        into_folder(video(tmp_path / "videos/a.avi", 1).parent)
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [(name, text)]


def test_extract_changes_no_file_that_it_did_not_write(tmp_path):
    videos, out = video(tmp_path / "videos/a.avi", 1).parent, tmp_path / "out"
    into_folder(videos)
    theirs = ["a.npy", "b.npy", "broken.npy", "c.partial", ".c.npy.partial", ".lock"]
    for name in theirs:
        (out / name).write_text("mine")
    for first, name in enumerate("abc", start=2):
        video(videos / f"{name}.avi", first)
    (videos / "broken.mp4").write_text("not a video")
    errors = extract_to_folder(find_videos(videos), DEMO, out)
    assert len(errors) == 3 and all("was not written by `extract`" in str(e) for e in errors)
    assert {(out / name).read_text() for name in theirs} == {"mine"}
    np.testing.assert_equal(np.load(out / "c.npy"), features_of(videos / "c.avi"))


def test_a_video_replaced_by_a_broken_one_loses_its_features(tmp_path):
    path = video(tmp_path / "videos/a.avi", 1)
    into_folder(path.parent)
    path.write_text("not a video")
    assert extract_to_folder({"a": path}, DEMO, tmp_path / "out")
    assert not (tmp_path / "out/a.npy").exists()


def test_a_copied_folder_and_an_interrupted_run_resume(tmp_path, decoded, monkeypatch):
    videos = video(tmp_path / "videos/a.avi", 10).parent
    video(videos / "b.avi", 20)
    write = extraction._write

    def interrupted(pieces, path, bar):
        if (tmp_path / "first/a.npy").exists():
            raise KeyboardInterrupt
        return write(pieces, path, bar)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(extraction, "_write", interrupted)
        extract_to_folder(find_videos(videos), DEMO, tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "out", copy_function=shutil.copyfile)
    decoded.clear()
    features = into_folder(videos)
    assert decoded == ["b.avi"]
    assert_right(features, videos)
