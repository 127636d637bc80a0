"""Distinct occurrences, from a distribution over spans and the rows' relevance."""

import numpy as np
import pytest

from hlgt_jax.heads.spans import candidates
from hlgt_jax.serving.events import Grounding, Limits, events_at_peaks, find_events
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import iou
from whenwhat_core.calibration import IDENTITY, sigmoid

ROWS = 400


def events(truths, relevance=0.9, coefficients=IDENTITY):
    """From a belief that is shared equally among the true spans, in rows."""
    truths, spans = np.array(truths, float), np.column_stack(candidates(ROWS)[:2]).astype(float)
    logits, rows = 20 * iou(spans[:, None], truths).max(1), np.zeros(ROWS)
    for start, end in truths.astype(int):
        rows[start:end] = relevance
    grounding = Grounding(truths[0] / ROWS, spans / ROWS, logits - 99, 1, rows)
    found = find_events(grounding, ROWS, Limits(0.1), coefficients)
    return [[round(e.start * ROWS), round(e.end * ROWS)] for e in found], [e.score for e in found]


@pytest.mark.parametrize("count", [1, 2, 12, 30])
def test_each_occurrence_comes_once_with_a_score_of_its_own(count):
    truths = [[13 * n + 2, 13 * n + 10] for n in range(count)]
    found, scores = events(truths)
    assert sorted(found) == truths and scores == pytest.approx([0.9] * count)


def test_nothing_is_given_where_no_row_is_relevant():
    assert events([[5, 20]], relevance=0.05) == ([], [])


def test_scores_are_calibrated_by_the_line():
    assert events([[5, 20]], 0.5, np.array([1, np.log(3)]))[1] == pytest.approx([0.75])


def test_support_weighs_rows_by_how_much_of_them_is_covered():
    assert support(np.array([1, 0.5, 0, 0]), np.array([0.125, 0.5])) == pytest.approx(1 / 1.5)


def test_a_short_span_that_touches_an_event_is_no_occurrence_of_its_own():
    assert events([[16, 32], [32, 34], [40, 42]])[0] == [[16, 32], [40, 42]]


def test_a_much_likelier_span_comes_before_a_slightly_more_relevant_one():
    spans = np.array([[0, 0.5], [0.5, 1]])
    grounding = Grounding(spans[0], spans, np.log([0.8, 0.2]), 1, np.array([0.7, 0.9]))
    assert np.array(find_events(grounding, 2, Limits()))[:, :3] == pytest.approx(
        np.array([[0, 0.5, 0.7], [0.5, 1, 0.7]]), abs=1e-3
    )


def test_the_models_first_choice_does_not_borrow_anothers_score():
    spans = np.array([[0, 0.5], [0.5, 1]])
    found = find_events(Grounding(spans[0], spans, np.zeros(2), 1, np.array([0, 0.9])), 2, Limits())
    assert np.array(found) == pytest.approx(
        np.array([[0.5, 1, 0.9, 0.75], [0, 0.5, 0, 0.25]]), abs=1e-3
    )


def at_peaks(row_logits, seconds, spans=None, logits=None):
    """Start, end and peak, in rows."""
    rows, row_logits = len(row_logits), np.array(row_logits, float)
    grounding = spans and Grounding(None, np.array(spans) / rows, np.array(logits), 1, None)
    found = events_at_peaks(row_logits, sigmoid(row_logits), seconds, Limits(0.1), grounding)
    return [tuple(round(time * rows, 6) for time in (e.start, e.end, e.peak)) for e in found]


def test_a_span_over_two_occurrences_is_cut_where_the_rows_do_not_show_the_sentence():
    assert at_peaks([-9, 4, 3, -9, 2, -9], 6, [[0, 6]], [0]) == [(1, 3, 1.5), (4, 5, 4.5)]


def test_a_shoulder_of_a_peak_is_no_occurrence_but_a_peak_past_a_dip_is():
    spans = [[0, 2], [2, 4]]
    assert at_peaks([3, 2.5, 2.5, 2.6], 4, spans, [0, 0]) == [(0, 2, 0.5)]
    assert at_peaks([3, 2, 2, 2.6], 4, spans, [0, 0]) == [(0, 2, 0.5), (2, 4, 3.5)]


def test_a_long_span_needs_to_be_much_likelier_than_a_short_one():
    rows, spans = [1, 2, 1, 1, 1, 1], [[1, 2], [0, 6]]
    assert at_peaks(rows, 6, spans, [0, 1]) == [(0, 6, 1.5)]
    assert at_peaks(rows, 60, spans, [0, 1]) == [(1, 2, 1.5)]  # 0.5 x log(6)^2 is 1.6


def test_two_throws_with_a_valley_between_them_are_two_moments():
    assert at_peaks([1, 2, 1, 0, 0.5, 1.5, 1], 7, [[0, 7]], [0]) == [(0, 4, 1.5), (4, 7, 5.5)]
