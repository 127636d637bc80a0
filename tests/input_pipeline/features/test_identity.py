"""Features belong to a video's content and a backbone's weights, in `--out` and in the cache."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from input_pipeline.config import DataConfig
from input_pipeline.features import extraction
from input_pipeline.features.collection import open_collection
from input_pipeline.features.extracted import ExtractedSource
from input_pipeline.features.extraction import extractor
from input_pipeline.features.feature_folder import extract_to_folder
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Extraction, Recipe, Stream
from input_pipeline.features.video_set import fit_recipe, open_videos
from input_pipeline.video.finding import find_videos
from tests.support.clock_videos import write_clock
from whenwhat_core.errors import InputError
from whenwhat_core.io import hashes
from whenwhat_core.io.cache import EXTRACTED, size_of

DEMO = Extraction("demo", 1.0)
RECIPE = Recipe((Stream("videos", 43, "demo"),), 1.0, normalize=False)


@pytest.fixture(autouse=True)
def _in_a_folder_with_its_own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are extracted."""
    names, original = [], extraction.extract_each

    def extract_each(videos, *arguments):
        names.extend(video.name for video in videos)
        return original(videos, *arguments)

    monkeypatch.setattr(extraction, "extract_each", extract_each)
    return names


def video(path, first):
    """All have the same size, and each `first` gives other features."""
    return write_clock(path, 3, fps=1, codec="rawvideo", first=first, format="avi")


def rows_by_name(folder, recipe):
    collection = open_collection(folder, recipe)
    return {name: video.rows for name, video in collection.read(collection.names)}


def read_video(features, recipe, video=None):
    return open_collection(features, recipe, wanted=[video] if video else []).one(video).rows


def features_of(path, backbone="demo"):
    """Past the cache."""
    return np.stack([piece.row for piece in extractor(str(backbone)).pieces([path], 1.0)][:-1])


def into_folder(videos, recipe=DEMO):
    assert not extract_to_folder(find_videos(videos), recipe, videos.parent / "out")
    source = FeatureSource.open(videos.parent / "out")
    return {name: source.read(name) for name in source.names}


def into_cache(videos, recipe=DEMO):
    source = ExtractedSource(videos, find_videos(videos), recipe)
    assert not any(error for _, error in source.make(source.names))
    return {name: source.read(name) for name in source.names}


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
    if update is into_folder:
        shutil.rmtree(tmp_path / "cache")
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
    monkeypatch.setattr(hashes, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(hashes, "_SAMPLE_BYTES", 1)  # so that sampling sees no difference
    path = video(tmp_path / "videos/a.avi", 10)
    update(path.parent)
    before = path.stat()
    video(path, 20)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_right(update(path.parent), path.parent)


def test_every_command_shares_one_extraction(tmp_path, decoded):
    path = video(tmp_path / "videos/a.avi", 10)
    read_video(path, RECIPE), read_video(path, RECIPE), rows_by_name("videos", RECIPE)
    fit_recipe("features", DataConfig(features="videos", backbone="demo"), ["a"])
    into_folder(path.parent)
    assert decoded == ["a.avi"]


@pytest.mark.parametrize("content", [None, b"", b"not SQLite" * 500])
def test_a_lost_or_damaged_catalogue_costs_no_features(tmp_path, decoded, content):
    from whenwhat_core.io import catalogue

    for first, name in enumerate(["one/a", "one/b", "two/c"], start=1):
        video(tmp_path / f"{name}.avi", 10 * first)
    into_cache(tmp_path / "one")
    file = tmp_path / "cache/catalogue.sqlite"
    file.unlink() if content is None else file.write_bytes(content)
    catalogue._remove_if_damaged.cache_clear()  # as in a new process
    into_cache(tmp_path / "two"), into_cache(tmp_path / "one")
    assert decoded == ["a.avi", "b.avi", "c.avi"]


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:-20] + bytes(20)])
def test_features_that_a_power_cut_damaged_are_made_again(tmp_path, damage, save_resnet):
    videos, resnet = video(tmp_path / "videos/a.avi", 10).parent, save_resnet(tmp_path / "resnet")
    into_cache(videos, Extraction(str(resnet), 1.0))
    (file,) = EXTRACTED.folder.glob("*/*.npy")
    file.write_bytes(damage(file.read_bytes()))
    assert_right(into_cache(videos, Extraction(str(resnet), 1.0)), videos, resnet)


def test_the_least_recently_used_features_are_evicted_but_not_a_running_commands(
    tmp_path, monkeypatch, decoded
):
    folders = [video(tmp_path / f"{name}/{name}.avi", ord(name)).parent for name in "abc"]
    into_cache(folders[0])
    monkeypatch.setenv("WHENWHAT_CACHE_GB", str(2.5 * size_of(EXTRACTED.folder) / 1e9))
    for number in (1, 0, 2, 0, 1):
        into_cache(folders[number])
    assert decoded == ["a.avi", "b.avi", "c.avi", "b.avi"]

    monkeypatch.setenv("WHENWHAT_CACHE_GB", "1e-9")
    for first in range(4):
        videos = video(tmp_path / f"many/{first}.avi", first).parent
    assert_right(into_cache(videos), videos)
    for first in range(4):
        video(videos / f"{first}.avi", first + 50)
    assert_right(into_folder(videos), videos)
    assert len([*EXTRACTED.folder.glob("*/*.npy")]) == 1  # `extract` needs no second copy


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
        np.testing.assert_equal(read_video(folder, recipe, ids[1]), expected[1])
    with pytest.raises(InputError, match="a row every 1 s"):
        read_video("out/2023/clip.npy", Recipe(RECIPE.streams, 2.0, False))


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
    assert len(read_video("out/a.npy", recipe)) == 3 and len(decoded) == 1

    recipe = fit_recipe("features", DataConfig(features="videos", backbone=str(moved)), ["a"])
    save_resnet(moved, seed=1)
    with pytest.raises(InputError, match="holds other features"):
        into_folder(path.parent, there)
    for source in (path, path.parent):
        with pytest.raises(InputError, match="not those that the run was trained with"):
            read_video(source, recipe, "a")
    extract_to_folder({"a": path}, there, tmp_path / "new")
    with pytest.raises(InputError, match="features of other weights"):
        read_video("new/a.npy", recipe)
    assert_right(into_cache(path.parent, there), path.parent, moved)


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


def test_a_folder_of_format_1_opens_and_resumes(tmp_path, decoded):
    names = ["kept", "replaced", "later"]
    files = {n: video(tmp_path / f"videos/{n}.avi", 10 * i) for i, n in enumerate(names, start=1)}
    old_folder(tmp_path / "out", {name: features_of(file) for name, file in files.items()})
    assert len(rows_by_name("out", RECIPE)) == 3
    assert not extract_to_folder({"kept": files["kept"]}, DEMO, tmp_path / "out")
    video(files["replaced"], 50), video(tmp_path / "videos/new.avi", 60)
    assert_right(into_folder(tmp_path / "videos"), tmp_path / "videos")
    assert sorted(decoded) == ["new.avi", "replaced.avi"]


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
    save = extraction._Rows.save

    def interrupted(rows, **options):
        if (tmp_path / "first/a.npy").exists():
            raise KeyboardInterrupt
        return save(rows, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(extraction._Rows, "save", interrupted)
        extract_to_folder(find_videos(videos), DEMO, tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "out", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "cache")
    decoded.clear()
    features = into_folder(videos)
    assert decoded == ["b.avi"]
    assert_right(features, videos)
