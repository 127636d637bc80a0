"""Distinct occurrences of a sentence, for people. Benchmarks get ranked alternatives instead.

The model's distribution over spans sums to 1, however often the sentence happens. So it only places
the occurrences. Each is scored by the relevance of its own rows.
"""

from collections.abc import Iterator

import chex
import numpy as np

from hlgt_jax.calibration import platt
from hlgt_jax.metrics import iou
from hlgt_jax.spans import HIT, THRESHOLDS

LEAST_SCORE = 0.1  # an occurrence with a lower score is not given
LEAST_IN_LIBRARY = 0.02  # the same among many videos, where the odds start far lower
# An occurrence keeps its whole score while its probability is at least this share of the best's.
AS_LIKELY = 0.02
# Two spans are of one occurrence if they share more than this much of the shorter one.
SAME_OCCURRENCE = 0.25
_NEAREST = 48  # the spans among which an occurrence's edges are chosen


def support(relevance: chex.Array, span: chex.Array) -> float:
    """The mean relevance [T] over a span, which is in shares of the video."""
    covered = np.diff(np.arange(len(relevance) + 1).clip(*span * len(relevance)))
    return float(covered @ relevance / max(covered.sum(), 1e-9))


def _best_around(spans: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The span with the highest expected overlap, among those around the first."""
    near = np.flatnonzero(iou(spans, spans[0]) >= THRESHOLDS[0])[:_NEAREST]
    worth = np.interp(iou(spans[near, None], spans[near]), THRESHOLDS, (0, 1))
    return spans[near[(worth @ probabilities[near]).argmax()]]


def _occurrences(
    best: np.ndarray, spans: np.ndarray, logits: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Each distinct span with its probability, up to a factor. `best` comes first."""
    likely = np.flatnonzero((logits > logits.max() - 12) & (spans[:, 1] > spans[:, 0]))
    likely = likely[np.argsort(-logits[likely], kind="stable")]
    spans, probabilities = spans[likely].astype(np.float64), np.exp(logits[likely] - logits.max())
    event = best.astype(np.float64)
    while True:
        start, end = event
        yield event, probabilities @ (iou(spans, event) >= HIT)
        shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
        apart = shared <= SAME_OCCURRENCE * np.minimum(spans[:, 1] - spans[:, 0], end - start)
        spans, probabilities = spans[apart], probabilities[apart]
        if not len(spans) or probabilities[0] < AS_LIKELY * LEAST_SCORE:
            return
        event = _best_around(spans, probabilities)


def _weighed(
    best: np.ndarray, spans: np.ndarray, logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The occurrences [E, 2], and the share [E] of its score that each keeps."""
    events, masses = map(np.array, zip(*_occurrences(best, spans, logits), strict=True))
    return events, np.minimum(masses / (AS_LIKELY * masses.max() + 1e-30), 1)


def _listed(events: np.ndarray, scores: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    order = [index for index in np.argsort(-scores, kind="stable") if scores[index] >= least]
    return events[order], scores[order]


def find_events(
    best: np.ndarray,
    spans: np.ndarray,
    logits: np.ndarray,
    relevance: np.ndarray,
    line: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The occurrences [E, 2] and their scores [E], best first. There may be none.

    `best` is the model's first choice among spans [C, 2] with logits [C]. `line` calibrates scores.
    """
    events, kept = _weighed(best, spans, logits)
    scores = platt(np.array([support(relevance, event) for event in events]), line) * kept
    # The first choice is the likeliest to be right, so no other is listed above it.
    scores[0] = scores.max()
    return _listed(events, scores, LEAST_SCORE)


def by_presence(
    events: np.ndarray, scores: np.ndarray, presence: float, base_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """One video's events, scored for a library. `presence` started from even odds."""
    holds_it = min(base_rate * presence / max(1 - presence, 1e-9), 1)
    return _listed(events, scores * holds_it, LEAST_IN_LIBRARY)


def by_peaks(
    best: np.ndarray, spans: np.ndarray, logits: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `find_events`, for a library: an occurrence has the highest of its rows' chances [T]."""
    if chances.max() < LEAST_IN_LIBRARY:
        return np.zeros((0, 2)), np.zeros(0)
    events, kept = _weighed(best, spans, logits)
    rows = np.rint(events * len(chances)).astype(int).clip(0, [len(chances) - 1, len(chances)])
    peaks = np.array([chances[first : max(stop, first + 1)].max() for first, stop in rows])
    return _listed(events, peaks * np.cbrt(kept), LEAST_IN_LIBRARY)
