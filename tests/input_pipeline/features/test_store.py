"""Prepared stores keep within the cache's limit, and are not damaged by a full disk."""

import contextlib
import resource

import numpy as np
import pytest

from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.features.collection import open_collection
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import feature_contents, mapped_store
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import STORES, TFDS, size_of

VIDEOS = [f"v{number:02}" for number in range(20)]


@pytest.fixture(autouse=True)
def features(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "features").mkdir()
    for number, video in enumerate(VIDEOS):
        np.save(folder / video, np.full((50, 40), number + 1.0))
    return folder


def contents_of(features, videos):
    recipe = Recipe((Stream("features", 40),), 1, False)
    return feature_contents(open_collection(features, recipe), videos)


def store_of(features, videos):
    return mapped_store(contents_of(features, videos))


def sentences_of(write, rows):
    sheet = "".join(f"{video},0,1,{text}\n" for video, text in rows)
    return read_sentences(write("sheet.csv", f"video,start,end,sentence\n{sheet}"), [])


def tfds_of(features, videos, write, folder="", text="red"):
    from input_pipeline.batching.tfds import TfdsStore

    records = sentences_of(write, [(video, text) for video in videos])
    return TfdsStore(contents_of(features, videos), records, str(folder))


def folders(kind):
    return {entry for entry in kind.entries() if entry.is_dir()}


@contextlib.contextmanager
def full_disk(size):
    """No file can grow past this size."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_editing_a_data_set_keeps_the_cache_in_its_limit_and_keeps_what_is_used(
    features, monkeypatch
):
    monkeypatch.setenv("WHENWHAT_CACHE_GB", "0.00015")  # a video takes 4,000 bytes
    store_of(features, VIDEOS[16:])
    (val,) = folders(STORES)
    for edit in range(8):
        store_of(features, VIDEOS[:edit] + VIDEOS[edit + 1 : 16])
        assert sum(map(size_of, STORES.entries())) <= 150_000 and val.exists()
        store_of(features, VIDEOS[16:])
    assert len(folders(STORES)) == 3


def test_a_store_in_use_stays_until_it_is_let_go(features, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE_GB", "1e-9")
    training = store_of(features, VIDEOS[:10])
    (held,) = folders(STORES)
    store_of(features, VIDEOS[:11])
    assert (held / "rows.f16").exists() and training[9][0, 0] == 10
    del training
    store_of(features, VIDEOS[:12])
    assert len(folders(STORES)) == 1


@pytest.mark.parametrize("damaged", ["index.json", "rows.f16"])
def test_a_damaged_store_is_made_again(features, damaged):
    store_of(features, VIDEOS)
    next(STORES.folder.glob(f"*/{damaged}")).write_bytes(b"")
    assert store_of(features, VIDEOS)[19][0, 0] == 20


def test_a_full_disk_leaves_no_partial_store(features):
    store_of(features, VIDEOS[:2])
    with full_disk(10_000), pytest.raises(OSError, match=r"rows\.f16"):
        store_of(features, VIDEOS[2:])
    assert len([*STORES.folder.glob("*/rows.f16")]) == 1
    np.save(features / "v00", np.ones((500, 40)))
    with full_disk(10_000), pytest.raises(OSError, match=r"rows\.f16"):
        store_of(features, VIDEOS[:2])
    assert not list(STORES.folder.glob("*/rows.f16"))
    assert store_of(features, VIDEOS[:2]).lengths.tolist() == [500, 50]


def test_tfds_records_are_evicted_but_not_under_a_run(features, write, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE_GB", "1e-9")
    training = tfds_of(features, VIDEOS[:4], write)
    for text in ("green", "blue"):
        tfds_of(features, VIDEOS[:4], write, text=text)
    assert len(folders(TFDS)) == 2 and training[3][0, 0] == 4
    del training
    np.save(features / "v00", np.zeros((9, 40)))
    assert len(tfds_of(features, VIDEOS[:4], write)[0]) == 9
    assert len(folders(TFDS)) == 1


def test_nothing_is_removed_from_a_users_tfds_dir(features, write, tmp_path):
    for text in ("red", "green"):
        tfds_of(features, VIDEOS[:4], write, tmp_path / "mine", text)
    assert len(list(tmp_path.glob("mine/*/*/1.0.0"))) == 2


def test_a_full_disk_leaves_no_partial_tfds_records(features, write):
    rows = np.random.default_rng(0).normal(size=(2000, 40))
    np.save(features / "v00", rows)
    with full_disk(20_000), pytest.raises(InputError, match="could not be written"):
        tfds_of(features, VIDEOS[:4], write)
    assert not [*TFDS.folder.rglob("*array_record*")]
    np.testing.assert_array_equal(tfds_of(features, VIDEOS[:4], write)[0], rows.astype(np.float16))
