"""Very long videos are trained on in crops."""

import json

import numpy as np

import whenwhat
from input_pipeline.batching.loader import Loader
from whenwhat.checking import check_data, resolve
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.runs.folder import RunFolder


def test_a_crop_holds_its_span_and_a_step_is_no_larger_for_ten_hours(tmp_path, write):
    rows, starts = 72_000, [0, 2040, 17_000, 35_990]  # the second lies across a cut
    features = np.zeros((rows, 2), np.float32)
    for number, start in enumerate(starts, 1):
        features[2 * start : 2 * (start + 10), 0] = number
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features/long.npy", features)
    sentences = [
        {"vid": "long", "query": "word " * number, "relevant_windows": [[start, start + 10]]}
        for number, start in enumerate(starts, 1)
    ]
    path = str(write("a.jsonl", "\n".join(map(json.dumps, sentences))))
    config = whenwhat.load_config("custom")
    config.data.update(
        train=path, val=path, features=str(tmp_path / "features"), step=0.5, normalize=False
    )
    splits = check_data(*resolve(config), RunFolder(tmp_path / "run"), begun=False).splits

    seen = []
    for group in splits["train"].arrange(np.random.default_rng(0)):
        batch = splits["train"].load(group, slice(None))
        assert batch.videos.features.shape[2] * batch.truth.shape[1] <= config.pack.rows
        for pack, place in zip(*np.nonzero(batch.sentences.lengths), strict=True):
            slot, number = batch.sentences.video[pack, place], batch.sentences.lengths[pack, place]
            length = batch.videos.lengths[pack, slot]
            marked = np.flatnonzero(batch.videos.features[pack, slot, :, 0] == number)
            span = batch.truth[pack, place, 0] * length
            np.testing.assert_allclose(span, [marked[0], marked[0] + 20], atol=0.01)
            assert len(marked) == 20 and batch.videos.seconds[pack, slot] == length / 2
            seen.append(number)
        assert not batch.others.any()  # another crop of its video is no wrong video
    assert sorted(seen) == [1, 2, 3, 4]

    # Prediction sees the whole video, one pack at a time.
    loader = Loader(splits["val"], Replicas(), config.train.batch_size)
    assert loader.per_step == 1 and loader.batch(0).videos.lengths.max() == rows
