import json

import numpy as np
import pytest

from gebc_jax.config import WindowConfig
from gebc_jax.training.preprocessing import caption_words, frames_at, sample
from input_pipeline.annotations.boundaries import Boundary, read_boundaries
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.text.vocabulary import join_words
from whenwhat_core.errors import InputError

RECORD = {
    "boundary_id": "-v_0A",
    "timestamp": 2.5,
    "prev_timestamp": 0,
    "next_timestamp": 9.9,
    "label": "Change of Subject",
    "subject": "a man",
    "status_before": "/0",
    "status_after": "/1",
    "action_of_cause": None,
}


def test_challenge_files_with_and_without_captions_and_labels(write):
    bare = {"timestamp": 1, "next_timestamp": 4}
    path = write("val.json", json.dumps({"-v": [RECORD], "w": [bare], "x": []}, indent=1))
    metadata = write("metadata.csv", "filename,video-duration\n-v_000001_000011.mp4,10.0\n")
    assert read_boundaries(path, [metadata]) == [
        Boundary("-v_0A", "-v", 2.5, 0, 9.9, "Change of Subject", ("a man", "/0", "/1"), 10),
        Boundary("w_0", "w", 1, 0, 4, None, None, 4),
    ]


def test_any_per_field_file_stands_for_all_three(write):
    spans = {"subject": [0, 5], "before": [0, 2], "after": [2, 5]}
    paths = [
        write(
            f"train_{name}.json",
            json.dumps({"v_a": {"timestamps": [span], "sentences": [name], "duration": 6}}),
        )
        for name, span in spans.items()
    ]
    for path in paths:
        assert read_boundaries(path) == [Boundary("a_0", "a", 2, 0, 5, None, tuple(spans), 6)]
    write("train_after.json", "{}")
    with pytest.raises(InputError, match="video v_a: the three files have different boundaries"):
        read_boundaries(paths[0])


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([RECORD, RECORD], "boundary -v_0A 2 times"),
        ([RECORD | {"status_after": None}], "boundary -v_0A: `status_after` is missing"),
        ([RECORD | {"prev_timestamp": 3}], "must be in order"),
        ([RECORD | {"timestamp": "soon"}], "video v: .*timestamp"),
        ([], "no boundaries"),
    ],
)
def test_bad_files_are_refused_with_the_place(write, records, message):
    with pytest.raises(InputError, match=message):
        read_boundaries(write("bad.json", json.dumps({"v": records})))


def shown(times, config):
    sampling = sample(np.array([times]), np.array([10.0]), config)
    return [
        row[mask].round(3).tolist() for row, mask in zip(sampling.times, sampling.mask, strict=True)
    ]


def test_the_shared_window_ignores_the_neighbours():
    config = WindowConfig(frames=4)
    assert shown([4.9, 5, 5.1], config) == shown([0, 5, 10], config) == [[4.25, 4.75, 5.25, 5.75]]
    assert shown([0, 0.2, 10], config) == [[0.1, 0.45, 0.95]]
    assert shown([0, 10, 10], config) == [[9.25, 9.75]]


def test_a_window_per_field_however_short():
    config = WindowConfig(kind="per_field", frames=4)
    assert shown([4.9, 5, 9], config) == [
        [4.95, 5.25, 5.75, 6.25],
        [4.95],
        [5.25, 5.75, 6.25, 6.75],
    ]


def test_regions_are_padded_and_told_their_time_from_the_boundary():
    recipe = Recipe((Stream("r", 2),), step=0.5, normalize=False, regions=3)
    rows, _ = recipe.prepare([np.arange(1.0, 21).reshape(5, 2, 2)], ["r"], None)
    sampling = sample(np.array([[0, 1.1, 2]]), np.array([2.5]), WindowConfig(frames=2))
    frames = frames_at(lambda _, i: rows[i], np.array([5]), np.array([2.5]), sampling, recipe)
    assert frames.features[0].tolist() == [[[5, 6], [7, 8], [0, 0]], [[9, 10], [11, 12], [0, 0]]]
    np.testing.assert_allclose(frames.times, [[-0.6, -0.1]])
    assert not recipe.prepare([np.ones((5, 0, 2))], ["r"], None)[0].any()


@pytest.mark.parametrize("text", ["/0", "the man's t-shirt and/or cap", "男人 in 红色"])
def test_a_caption_survives_becoming_words(text):
    assert join_words(caption_words(text)) == text
