import numpy as np
import pytest

from hlgt_jax import events, search
from hlgt_jax.search import Found
from hlgt_jax.training import calibration
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import Sentence


def test_only_a_long_video_is_cut_and_each_passage_has_its_margins():
    passages = search.passages_of(np.array([256, 300, 7]), cut=True)
    expected = [(0, 0, 256), (1, 0, 128), (1, 128, 256), (1, 256, 300), (2, 0, 7)]
    assert [*zip(*passages, strict=True)] == expected
    assert search.passages_of(np.array([300]), cut=False).stop.tolist() == [300]
    assert search.with_margins(256, 384, 1000) == slice(192, 448)
    assert search.with_margins(256, 300, 300) == slice(44, 300)
    assert search.with_margins(0, 1000, 1000) == slice(0, 1000)


def test_a_key_is_the_mean_of_a_row_and_its_neighbours():
    assert search.smoothed(np.array([[0], [6], [3], [3]]))[:, 0].tolist() == [3, 3, 4, 3]


def test_an_occurrence_that_two_passages_find_is_given_once_and_patience_ends_the_search():
    first, again, other = Found("a", 0, 10, 0.5), Found("a", 4, 12, 0.4), Found("b", 0, 10, 0.3)
    shortlist = [[again], [first], [], [other], [], [], [Found("c", 0, 1, 0.9)]]
    assert search.best_moments(shortlist, 5, patience=2) == [first, other]
    assert search.best_moments(shortlist, 1, patience=9) == shortlist[-1]


def test_in_a_library_a_score_is_lowered_by_the_chance_that_the_video_holds_the_sentence():
    spans, scores = np.array([[0, 0.5], [0.5, 1]]), np.array([0.8, 0.1])
    assert events.by_presence(spans, scores, 0.75, 0.05)[1] == pytest.approx([0.8 * 3 * 0.05])
    assert events.by_presence(spans, scores, 1.0, 0.05)[1] == pytest.approx(scores)


@pytest.mark.parametrize(
    ("distinct_texts", "wrong_presence", "rate"),
    [(99, 0.9, 0.05), (99, 0.1, 2 / 100), (3, 0.9, 32 / 98)],
)
def test_the_base_rate_lies_within_what_val_shows(distinct_texts, wrong_presence, rate):
    sentences = [
        Sentence(qid=n, video=str(n), text=str(n % distinct_texts), spans=((0, 1),), duration=2)
        for n in range(99)
    ]
    right, wrong = (
        [Prediction(qid=0, pred_relevant_windows=[(0, 1, 1)], presence=p, support=0.5)] * 99
        for p in (0.8, wrong_presence)
    )
    fitted = calibration.fit_events(sentences, right, wrong)[calibration.EVENTS]
    assert fitted["base_rate"] == pytest.approx([rate])
