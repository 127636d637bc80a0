"""Distinct occurrences of a sentence, for people. Benchmarks get ranked alternatives instead.

The model's distribution over spans sums to 1, however often the sentence happens. So it only places
the occurrences. Each is scored by its own rows. All spans here are in shares of the video.
"""

from typing import NamedTuple

import numpy as np

from hlgt_jax.heads.spans import HIT, THRESHOLDS
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import iou
from whenwhat_core.calibration import IDENTITY, platt_scale

LEAST_SCORE = 0.1  # an occurrence with a lower score is not given
# An occurrence keeps its whole score while its probability is at least this share of the best's.
AS_LIKELY = 0.02
# Two spans are of one occurrence if they share more than this much of the shorter one, or if
# they touch and one is shorter than this much of the other.
SAME_OCCURRENCE = 0.25
# A row at an event's end is cut off if its logit is this far below that of the event's best row.
FAR_BELOW = 8.0
_NEAREST = 48  # the spans among which an occurrence's edges are chosen


class Grounding(NamedTuple):
    """What a model makes of one sentence in one video."""

    best: np.ndarray  # [2] its first choice
    spans: np.ndarray  # [C, 2]
    logits: np.ndarray  # [C] of those spans
    presence: float
    relevance: np.ndarray  # [T]
    # Where sentences and rows share a space: their cosines [T], and from those the logits [T]
    # that each row shows the sentence.
    cosines: np.ndarray | None = None
    row_logits: np.ndarray | None = None


def same_occurrence(spans: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Which of the spans [C, 2] are of the same occurrence as a better one [2]."""
    start, end = event
    shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
    lengths = spans[:, 1] - spans[:, 0]
    is_fringe = (shared > -1e-6) & (lengths < SAME_OCCURRENCE * (end - start))
    return is_fringe | (shared > SAME_OCCURRENCE * np.minimum(lengths, end - start))


def _best_around(spans: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The span with the highest expected overlap, among those around the first."""
    near = np.flatnonzero(iou(spans, spans[0]) >= THRESHOLDS[0])[:_NEAREST]
    worth = np.interp(iou(spans[near, None], spans[near]), THRESHOLDS, (0, 1))
    worth += 0.01 * np.eye(len(near))  # of spans that are about as good, the likeliest wins
    return spans[near[(worth @ probabilities[near]).argmax()]]


def _likely(spans: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans that matter, likeliest first, and their probabilities relative to the first's."""
    likely = np.flatnonzero((logits > logits.max() - 12) & (spans[:, 1] > spans[:, 0]))
    likely = likely[np.argsort(-logits[likely], kind="stable")]
    return spans[likely].astype(np.float64), np.exp(logits[likely] - logits.max())


def _trimmed(event: np.ndarray, row_logits: np.ndarray | None) -> np.ndarray:
    """Without the rows at its ends that clearly do not show the sentence.

    A ranked span hedges between the likely ones, which pays in recall but looks wrong to a person.
    """
    if row_logits is None:
        return event
    middles = (np.arange(len(row_logits)) + 0.5) / len(row_logits)
    if not len(rows := np.flatnonzero((event[0] < middles) & (middles < event[1]))):
        return event
    first, last = rows[row_logits[rows] > row_logits[rows].max() - FAR_BELOW][[0, -1]]
    cut = np.array([first, last + 1]) / len(row_logits)
    return np.where([first > rows[0], last < rows[-1]], cut, event)


def find_events(
    grounding: Grounding, coefficients: np.ndarray = IDENTITY
) -> tuple[np.ndarray, np.ndarray]:
    """The occurrences [E, 2] and their scores [E], best first. There may be none.

    A score is the mean relevance of the event's rows, calibrated by Platt's `coefficients`.
    """
    spans, probabilities = _likely(grounding.spans, grounding.logits)
    events, masses = [grounding.best.astype(np.float64)], list[float]()
    while True:
        masses.append(probabilities @ (iou(spans, events[-1]) >= HIT))
        others = ~same_occurrence(spans, events[-1])
        events[-1] = _trimmed(events[-1], grounding.row_logits)
        spans, probabilities = spans[others], probabilities[others]
        if not len(spans) or probabilities[0] < AS_LIKELY * LEAST_SCORE:
            break
        events.append(_best_around(spans, probabilities))
    kept = np.minimum(np.divide(masses, AS_LIKELY * max(masses) + 1e-30), 1)
    supports = np.array([support(grounding.relevance, event) for event in events])
    scores = platt_scale(supports, coefficients) * kept
    order = [index for index in np.argsort(-scores, kind="stable") if scores[index] >= LEAST_SCORE]
    return np.array(events)[order], scores[order]


def events_at_peaks(
    grounding: Grounding, row_scores: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """The best span around each peak of the rows' scores [T], with that score, down to `least`."""
    spans, rows = grounding.spans, len(row_scores)
    row_scores, middles = row_scores.copy(), (np.arange(rows) + 0.5) / rows
    events, scores = np.zeros((0, 2)), list[float]()
    while row_scores[peak := row_scores.argmax()] >= least:
        around = (spans[:, 0] < middles[peak]) & (middles[peak] < spans[:, 1])
        if not around.any():
            break
        event = _best_around(*_likely(spans[around], grounding.logits[around]))
        event = _trimmed(event, grounding.row_logits)
        if not any(same_occurrence(event[None], earlier) for earlier in events):
            events, scores = np.vstack([events, event]), [*scores, row_scores[peak]]
        row_scores[peak] = 0
        # With a row on each side, into which the smoothing has spread the peak.
        row_scores[np.abs(middles - event.mean()) < np.ptp(event) / 2 + 1 / rows] = 0
    return events, np.array(scores)
