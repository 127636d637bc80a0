"""The cache stays level as a data set is edited, and is not damaged by a full disk."""

import contextlib
import resource

import numpy as np
import pytest

from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.retention import FAMILY_SIZE
from input_pipeline.features.store import feature_contents, mapped_store
from input_pipeline.text.encoders import open_text_store, text_recipe
from tests.support.tiny_backbones import write_backbone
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
    return feature_contents([FeatureSource(features)], videos, recipe, None)


def store_of(features, videos):
    return mapped_store(contents_of(features, videos))


def sentences_of(write, rows):
    sheet = "".join(f"{video},0,1,{text}\n" for video, text in rows)
    return read_sentences(write("sheet.csv", f"video,start,end,sentence\n{sheet}"), [])


def tfds_of(features, videos, write, folder=None, text="red"):
    from input_pipeline.batching.tfds import TfdsStore

    records = sentences_of(write, [(video, text) for video in videos])
    return TfdsStore(contents_of(features, videos), records, folder or TFDS.folder)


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


def test_changing_a_video_or_the_list_again_and_again_keeps_one_store_a_split(features):
    store_of(features, VIDEOS[16:18]), store_of(features, VIDEOS[18:])
    val_and_test, sizes = folders(STORES), []
    for edit in range(8):
        np.save(features / "v00", np.full((50, 40), edit + 100.0))
        assert store_of(features, VIDEOS[:16])[0][0, 0] == edit + 100
        store_of(features, VIDEOS[: edit + 1] + VIDEOS[edit + 2 : 16])
        store_of(features, VIDEOS[:16])
        sizes.append(sum(map(size_of, STORES.entries())))
        assert val_and_test < folders(STORES)
    assert max(sizes) < 1.05 * sizes[0]


def test_a_growing_sheet_keeps_one_store(features):
    for count in range(5, 20):
        store_of(features, VIDEOS[:count])
        assert len(folders(STORES)) == 1


def test_editing_sentences_keeps_one_text_store(tmp_path, write):
    name = write_backbone(tmp_path / "bert", "bert")
    for last in ("red", "green", "blue"):
        sentences = sentences_of(write, [("a", text) for text in ("the", "square", "moves", last)])
        open_text_store(sentences, name, text_recipe(name, sentences))
        assert len(folders(STORES)) == 1


def test_splits_that_share_most_videos_do_not_keep_replacing_each_other(features, monkeypatch):
    splits = VIDEOS[:10], VIDEOS[1:10], VIDEOS[:11]
    for videos in splits * 2:  # as if each were opened by a command of its own
        store_of(features, videos)
    monkeypatch.setattr(Recipe, "prepare", None)
    assert [len(store_of(features, videos).lengths) for videos in splits] == [10, 9, 11]


def test_unrelated_lists_are_limited_to_the_most_recently_used(features):
    store_of(features, VIDEOS[:1])
    (favourite,) = folders(STORES)
    for video in VIDEOS[1:]:
        store_of(features, [video])
        assert favourite.exists()
        store_of(features, VIDEOS[:1])
    assert len(folders(STORES)) == FAMILY_SIZE


def test_a_store_in_use_stays_until_it_is_let_go(features):
    training = store_of(features, VIDEOS[:10])
    (held,) = folders(STORES)
    store_of(features, VIDEOS[:11])
    assert (held / "rows.f16").exists() and training[9][0, 0] == 10
    del training
    store_of(features, VIDEOS[:12])
    assert len(folders(STORES)) == 1


def test_what_a_killed_build_left_is_removed(features):
    (left := STORES.folder / f"1-{'a' * 24}").mkdir(parents=True)
    (left / "rows.f16").write_bytes(b"half")
    store_of(features, VIDEOS)
    assert not left.exists()


def test_a_full_disk_leaves_no_partial_store(features):
    store_of(features, VIDEOS[:2])
    before = folders(STORES)
    with full_disk(10_000), pytest.raises(OSError, match=r"rows\.f16"):
        store_of(features, VIDEOS[2:])
    assert folders(STORES) == before
    np.save(features / "v00", np.ones((500, 40)))
    with full_disk(10_000), pytest.raises(OSError, match=r"rows\.f16"):
        store_of(features, VIDEOS[:2])
    assert not list(STORES.folder.glob("*/rows.f16"))
    assert store_of(features, VIDEOS[:2]).lengths.tolist() == [500, 50]


def test_tfds_records_are_superseded_in_the_cache_but_not_under_a_run(features, write):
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
    assert not folders(TFDS)
    np.testing.assert_array_equal(tfds_of(features, VIDEOS[:4], write)[0], rows.astype(np.float16))
