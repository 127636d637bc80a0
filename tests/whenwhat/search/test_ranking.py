from types import SimpleNamespace

import numpy as np
import pytest

from hlgt_jax.serving.events import Grounding
from whenwhat.search import ranking
from whenwhat.search.ranking import Found
from whenwhat_core.calibration import IDENTITY


def test_only_a_long_video_is_cut_and_each_passage_has_its_margins():
    passages = ranking.passages_of(np.array([256, 300, 7]), cut=True)
    expected = [(0, 0, 256), (1, 0, 128), (1, 128, 256), (1, 256, 300), (2, 0, 7)]
    assert [*zip(*passages, strict=True)] == expected
    assert ranking.passages_of(np.array([300]), cut=False).stop.tolist() == [300]
    assert ranking.with_margins(256, 384, 1000) == slice(192, 448)
    assert ranking.with_margins(256, 300, 300) == slice(44, 300)
    assert ranking.with_margins(0, 1000, 1000) == slice(0, 1000)


def test_an_occurrence_that_two_passages_find_is_given_once_and_patience_ends_the_search():
    first, again, other = Found("a", 0, 10, 0.5), Found("a", 4, 12, 0.4), Found("b", 0, 10, 0.3)
    shortlist = [[again], [first], [], [other], [], [], [Found("c", 0, 1, 0.9)]]
    assert ranking.best_moments(shortlist, 5, patience=2) == [first, other]
    assert ranking.best_moments(shortlist, 1, patience=9) == shortlist[-1]


def test_in_a_library_a_score_is_lowered_by_the_chance_that_the_video_holds_the_sentence():
    grounder = SimpleNamespace(scales=None, event_coefficients=IDENTITY, base_rate=0.05)
    spans, relevance = np.array([[0, 0.5], [0.5, 1]]), np.array([0.8, 0.11])

    def scores(presence):
        grounding = Grounding(spans[0], spans, np.zeros(2), presence, relevance)
        return ranking.events_in_library(grounder, grounding)[1]

    assert scores(0.75) == pytest.approx([0.8 * 3 * 0.05])
    assert scores(1.0) == pytest.approx(relevance)
