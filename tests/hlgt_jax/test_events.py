"""Distinct occurrences, from a distribution over spans and the rows' relevance."""

import numpy as np
import pytest

from hlgt_jax.heads.spans import candidates
from hlgt_jax.serving.events import Grounding, events_at_peaks, find_events
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import iou
from whenwhat_core.calibration import IDENTITY

ROWS = 400


def events(truths, relevance=0.9, coefficients=IDENTITY):
    """From a belief that is shared equally among the true spans, in rows."""
    truths, spans = np.array(truths, float), np.column_stack(candidates(ROWS)[:2]).astype(float)
    logits, rows = 20 * iou(spans[:, None], truths).max(1), np.zeros(ROWS)
    for start, end in truths.astype(int):
        rows[start:end] = relevance
    found, scores = find_events(
        Grounding(truths[0] / ROWS, spans / ROWS, logits - 99, 1, rows), coefficients
    )
    return (found * ROWS).round().tolist(), scores.tolist()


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


def test_an_event_loses_the_rows_at_its_ends_that_clearly_do_not_show_it():
    shown, spans = np.array([-9, 4, -9, 0, -9, -9, -9, -9.0]), np.array([[0, 0.75]])
    chances = 1 / (1 + np.exp(-shown))
    grounding = Grounding(spans[0], spans, np.zeros(1), 1, chances, None, shown)
    in_video = find_events(grounding)[0]
    assert in_video.tolist() == events_at_peaks(grounding, chances, 0.02)[0].tolist()
    assert in_video.tolist() == [[1 / 8, 4 / 8]]


def test_the_models_first_choice_does_not_borrow_anothers_score():
    spans = np.array([[0, 0.5], [0.5, 1]])
    found, scores = find_events(Grounding(spans[0], spans, np.zeros(2), 1, np.array([0, 0.9])))
    assert found.tolist() == [[0.5, 1]] and scores == pytest.approx([0.9])
