from types import SimpleNamespace

import numpy as np
import pytest

from hlgt_jax.serving.events import Limits
from whenwhat.search import ranking
from whenwhat.search.ranking import Found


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
    passages = [
        lambda limits, own=own: [m for m in own if m.score >= limits.least] for own in shortlist
    ]
    assert ranking.best_moments(passages, Limits(most=5), patience=2) == [first, other]
    assert ranking.best_moments(passages, Limits(most=1), patience=9) == shortlist[-1]


def test_a_trained_heads_score_is_lowered_by_the_chance_that_the_video_holds_the_sentence():
    grounder = SimpleNamespace(scales=None, base_rate=0.05)
    chances = [ranking._chance_in_video(grounder, SimpleNamespace(presence=p)) for p in (0.75, 1)]
    assert chances == pytest.approx([3 * 0.05, 1])
