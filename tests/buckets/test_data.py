"""Annotations, features and TFDS records in a bucket."""

import http.server
import io
import logging
import threading

import h5py
import numpy as np
import pytest

from input_pipeline.annotations.sentences import Sentence
from input_pipeline.batching.tfds import TfdsStore
from input_pipeline.features.collection import open_collection
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import feature_contents, mapped_store
from tests.support.small_runs import finish, start
from whenwhat_core.io import buckets

VIDEOS = [f"v1.0/{number:02}" for number in range(20)]


def rows(value):
    return np.full((3, 4), value, np.float16)


def save(path, value):
    np.save(content := io.BytesIO(), rows(value))
    path.write_bytes(content.getvalue())


@pytest.fixture
def features(bucket):
    for number, video in enumerate(VIDEOS):
        save(bucket / f"features/{video}.npy", number + 1)
    return bucket / "features"


def contents_of(path):
    recipe = Recipe((Stream("features", 4),), 1, False)
    return feature_contents(open_collection(path, recipe), VIDEOS)


def test_a_store_is_checked_by_one_listing_and_rebuilt_when_a_file_changes(features, caplog):
    assert mapped_store(contents_of(features))[19][0, 0] == 20
    source = FeatureSource.open(features)
    with caplog.at_level(logging.INFO, "gcp_storage_emulator.server"):
        source.versions(VIDEOS)
    assert 1 <= sum('"GET ' in message for message in caplog.messages) <= 3
    save(features / f"{VIDEOS[19]}.npy", 7)
    assert mapped_store(contents_of(features))[19][0, 0] == 7


def test_a_store_is_the_same_from_any_working_folder(features, monkeypatch, tmp_path):
    name = contents_of(features).name
    monkeypatch.chdir(tmp_path)
    assert contents_of(features).name == name


def test_an_hdf5_file_is_read_where_it_is(bucket):
    with h5py.File(content := io.BytesIO(), "w") as file:
        file["a"], file["b"] = rows(1), rows(2)
    (path := bucket / "features.h5").write_bytes(content.getvalue())
    np.testing.assert_array_equal(FeatureSource.open(path).read("b"), rows(2))


def test_records_whose_upload_was_cut_short_are_uploaded_again(features, bucket, monkeypatch):
    def fail_at_the_records(file, target):
        if "array_record" in file.name:
            raise ConnectionResetError
        upload(file, target)

    records = [Sentence(video, video, "red", (), None) for video in VIDEOS]
    upload = buckets.upload
    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr(buckets, "upload", fail_at_the_records)
        TfdsStore(contents_of(features), records, str(bucket / "tfds"))
    store = TfdsStore(contents_of(features), records, str(bucket / "tfds"))
    np.testing.assert_array_equal(store[4], rows(5))


def score(annotations, status=0, **options):
    return finish(
        start(["score", annotations, annotations.with_name("p.jsonl")], **options), status
    )


def test_tensorflow_is_not_used_where_it_is_installed(bucket, tmp_path):
    (bucket / "a.csv").write_text("video,start,end,sentence\nv,0,1,red\n")
    (bucket / "p.jsonl").write_text('{"qid": 0, "vid": "v", "pred_relevant_windows": [[0, 1, 1]]}')
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    setup = f"import os, sys; sys.path.append({str(tmp_path)!r}); del os.environ['EPATH_USE_TF']"
    assert "100.0" in score(bucket / "a.csv", setup=setup)[0]


def test_a_bucket_that_refuses_us_is_explained(bucket):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401, "Anonymous caller")

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        error = score(bucket / "a.csv", 1, STORAGE_EMULATOR_HOST=url)[1]
        server.shutdown()
    assert "your credentials" in error and "Traceback" not in error
