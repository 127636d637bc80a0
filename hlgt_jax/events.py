"""Distinct occurrences of a sentence, for people. Benchmarks get ranked alternatives instead.

The model's distribution over spans sums to 1, however often the sentence happens. So it only places
the occurrences. Each is scored by the relevance of its own rows.
"""

import chex
import numpy as np

from hlgt_jax.calibration import platt
from hlgt_jax.metrics import iou
from hlgt_jax.spans import HIT, THRESHOLDS

LEAST_SCORE = 0.1  # an occurrence with a lower score is not given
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
    likely = np.flatnonzero((logits > logits.max() - 12) & (spans[:, 1] > spans[:, 0]))
    likely = likely[np.argsort(-logits[likely], kind="stable")]
    spans, probabilities = spans[likely].astype(np.float64), np.exp(logits[likely] - logits.max())
    events, masses = [best.astype(np.float64)], list[float]()
    while True:
        start, end = events[-1]
        masses.append(probabilities @ (iou(spans, events[-1]) >= HIT))
        shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
        apart = shared <= SAME_OCCURRENCE * np.minimum(spans[:, 1] - spans[:, 0], end - start)
        spans, probabilities = spans[apart], probabilities[apart]
        if not len(spans) or probabilities[0] < AS_LIKELY * LEAST_SCORE:
            break
        events.append(_best_around(spans, probabilities))
    supports = np.array([support(relevance, event) for event in events])
    scores = platt(supports, line) * np.minimum(
        np.divide(masses, AS_LIKELY * max(masses) + 1e-30), 1
    )
    # The first choice is the likeliest to be right, so no other is listed above it.
    scores[0] = scores.max()
    order = [index for index in np.argsort(-scores, kind="stable") if scores[index] >= LEAST_SCORE]
    return np.array(events)[order], scores[order]
