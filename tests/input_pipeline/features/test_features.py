import h5py
import numpy as np
import pytest

from input_pipeline.config import DataConfig
from input_pipeline.features.collection import open_collection
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe, Stream, average_rows
from input_pipeline.features.store import feature_contents, mapped_store
from input_pipeline.features.video_set import fit_recipe
from whenwhat_core.errors import InputError
from whenwhat_core.io.threads import THREADED_WIDTH

RNG = np.random.default_rng(0)
VIDEOS = {
    "-a.1": RNG.normal(size=(5, 6)),
    "007": RNG.normal(size=(1, 6)),
    "c": RNG.normal(size=(9, 6)),
}


def save(path, layout="npy", videos=VIDEOS):
    if layout.startswith("hdf5"):
        with h5py.File(path, "w") as file:
            for name, rows in videos.items():
                key = f"{name}.avi" if layout == "hdf5" else f"v_{name}/c3d_features"
                file.create_dataset(key, data=rows, compression="gzip")
        return path
    path.mkdir(exist_ok=True)
    for name, rows in videos.items():
        if layout == "npz":
            np.savez(path / f"{name}.npz", times=np.arange(len(rows)), features=rows)
        else:
            np.save(path / f"{name}.npy", rows[:, None, None] if layout == "npy axes" else rows)
    return path


def store_of(*paths, videos=tuple(VIDEOS), max_rows=16, normalize=False):
    data = DataConfig(features=tuple(map(str, paths)), normalize=normalize)
    collection = open_collection(paths, fit_recipe("features", data, videos), max_rows=max_rows)
    return mapped_store(feature_contents(collection, videos))


def read_video(features, recipe, max_rows, duration, video):
    return open_collection(features, recipe, max_rows=max_rows).one(video, duration)


@pytest.mark.parametrize("layout", ["npy", "npy axes", "npz", "hdf5", "hdf5 groups"])
def test_every_layout_gives_the_same_store(tmp_path, layout):
    store = store_of(save(tmp_path / "features", layout))
    for index, rows in enumerate(VIDEOS.values()):
        np.testing.assert_array_equal(store[index], rows.astype(np.float16))


def test_streams_are_normalised_apart_and_joined_in_order(tmp_path):
    rgb = save(tmp_path / "rgb", videos={"a": np.tile([3e30, 4e30], (150, 1))})
    flow = save(tmp_path / "flow", videos={"a": np.tile([0.0, 0, -2], (148, 1))})
    store = store_of(rgb, flow, videos=["a"], max_rows=200, normalize=True)
    np.testing.assert_array_equal(store[0], np.float16([[0.6, 0.8, 0, 0, -1]] * 148))


def test_the_store_is_reused_until_a_source_changes(tmp_path, monkeypatch):
    folder = save(tmp_path / "features")
    before = store_of(folder)
    with monkeypatch.context() as patch:
        patch.setattr(Recipe, "prepare", None)
        np.testing.assert_array_equal(store_of(folder)[2], before[2])
    save(folder, videos={"c": np.ones((9, 6))})
    np.testing.assert_array_equal(store_of(folder)[2], 1)
    np.testing.assert_array_equal(before[2], VIDEOS["c"].astype(np.float16))


def test_long_videos_are_averaged_over_equal_times():
    rows = np.array([[3.0], [6], [12]])
    np.testing.assert_allclose(average_rows(rows, 2), [[4], [10]])
    rows = RNG.normal(size=(13, 2))
    np.testing.assert_allclose(average_rows(rows, 5), rows.repeat(5, 0).reshape(5, 13, 2).mean(1))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((6, 9)), "c.npy is 9 wide, but .* 6 wide"),
        (np.ones((0, 6)), r"c.npy: .* shape \(0, 6\)"),
        (np.ones((2, 3, 6)), r"c.npy: .* shape \(2, 3, 6\)"),
        (np.array([[0.0] * 6, [np.nan] * 6]), "c.npy: row 1 holds NaN"),
        (np.full((2, 6), 1e6), "c.npy has values too large for float16"),
        (np.array([{}], object), "c.npy is not .* pickled"),
    ],
)
def test_bad_features_are_refused_by_name(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        store_of(save(tmp_path / "features", videos=VIDEOS | {"c": rows}))


def test_missing_videos_and_empty_sources_are_refused(tmp_path):
    with pytest.raises(InputError, match="no features for 1 of 2 videos: d"):
        store_of(save(tmp_path / "features"), videos=["c", "d"])
    with pytest.raises(InputError, match="no features"):
        FeatureSource.open(save(tmp_path / "empty.h5", "hdf5", {}))


def test_rows_become_seconds_by_one_rule():
    rows, streams = np.ones((40, 2)), (Stream("a", 2),)
    stepped, spread = Recipe(streams, 0.5, True), Recipe(streams, 0, True)
    assert read_video(rows, stepped, 8, None, None)[1] == 20
    assert read_video(rows, stepped, 8, 19.7, None)[1] == 20
    assert read_video(rows, spread, 8, 33, None)[1] == 33
    with pytest.raises(InputError, match="--duration"):
        read_video(rows, spread, 8, None, None)
    with pytest.raises(InputError, match="20 s, not 40 s"):
        read_video(rows, stepped, 8, 40, None)


def test_streams_in_another_order_or_at_another_step_are_refused(tmp_path):
    rgb, flow = save(tmp_path / "rgb"), save(tmp_path / "flow")
    recipe = Recipe((Stream("rgb", 6), Stream("flow", 6)), 1, True)
    assert read_video(f"{rgb}/c.npy,{flow}/c.npy", recipe, 16, None, None)[0].shape == (9, 12)
    with pytest.raises(InputError, match="in the order"):
        read_video([flow / "c.npy", rgb / "c.npy"], recipe, 16, None, None)
    with pytest.raises(InputError, match="takes 2 feature streams"):
        read_video(np.ones((9, 12)), recipe, 16, None, None)
    with pytest.raises(InputError, match="need the same step"):
        read_video([np.ones((9, 6)), np.ones((18, 6))], recipe, 16, None, None)
    (flow / "recipe.json").write_text('{"backbone": "b", "step": 2}')
    with pytest.raises(InputError, match="a row every 2 s"):
        read_video([rgb, flow], recipe, 16, None, "c")


def test_wide_features_are_prepared_in_order_and_a_bad_one_is_named(tmp_path):
    videos, recipe = [f"v{n}" for n in range(9)], Recipe((Stream("a", THREADED_WIDTH),), 1, False)
    for n, video in enumerate(videos):
        np.save(tmp_path / video, np.full((90 - 10 * n, THREADED_WIDTH), n + 1.0))
    contents = feature_contents(open_collection(tmp_path, recipe), videos)
    prepared = [(rows[0, 0], count) for rows, count in contents.prepare({})]
    assert prepared == [(n + 1, 90 - 10 * n) for n in range(9)]
    np.save(tmp_path / "v4", np.full((2, THREADED_WIDTH), np.nan))
    with pytest.raises(InputError, match=r"v4\.npy: row 0 holds NaN"):
        list(contents.prepare({}))


def test_a_long_videos_lazy_rows_equal_its_prepared_rows(tmp_path):
    recipe = Recipe((Stream("a", 3), Stream("b", 2)), 1, True)
    for name, width in (("a", 3), ("b", 2)):
        np.save(tmp_path / name, RNG.normal(size=(3000, width)))
    files, rows = [tmp_path / "a.npy", tmp_path / "b.npy"], np.array([2990, 2999, 2995])
    lazy, whole = (open_collection(files, recipe, lazy=each).one() for each in (True, False))
    assert not isinstance(lazy.rows, np.ndarray) and lazy.extent == whole.extent == 3000
    np.testing.assert_array_equal(lazy.rows[rows], whole.rows[rows])
