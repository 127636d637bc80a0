"""Distinct occurrences of a sentence, for people. Benchmarks get ranked alternatives instead.

The model's distribution over spans sums to 1, however often the sentence happens. So it only places
the occurrences. Each is scored by the relevance of its own rows.
"""

import numpy as np

from hlgt_jax.heads.spans import HIT, THRESHOLDS
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import iou
from whenwhat_core.calibration import IDENTITY, platt_scale

LEAST_SCORE = 0.1  # an occurrence with a lower score is not given
LEAST_IN_LIBRARY = 0.02  # the same among many videos, where the odds start far lower
# An occurrence keeps its whole score while its probability is at least this share of the best's.
AS_LIKELY = 0.02
# Two spans are of one occurrence if they share more than this much of the shorter one, or if
# they touch and one is shorter than this much of the other.
SAME_OCCURRENCE = 0.25
FAR_BELOW = 8.0  # logits
_NEAREST = 48  # the spans among which an occurrence's edges are chosen


def _best_around(spans: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The span with the highest expected overlap, among those around the first."""
    near = np.flatnonzero(iou(spans, spans[0]) >= THRESHOLDS[0])[:_NEAREST]
    worth = np.interp(iou(spans[near, None], spans[near]), THRESHOLDS, (0, 1))
    worth += 0.01 * np.eye(len(near))  # of spans that are about as good, the likeliest wins
    return spans[near[(worth @ probabilities[near]).argmax()]]


def _apart(spans: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Which of the spans are of other occurrences than the event."""
    start, end = event
    shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
    lengths = spans[:, 1] - spans[:, 0]
    is_fringe = (shared > -1e-6) & (lengths < SAME_OCCURRENCE * (end - start))
    return ~is_fringe & (shared <= SAME_OCCURRENCE * np.minimum(lengths, end - start))


def _likely(spans: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans that matter, likeliest first, and their probabilities relative to the first's."""
    likely = np.flatnonzero((logits > logits.max() - 12) & (spans[:, 1] > spans[:, 0]))
    likely = likely[np.argsort(-logits[likely], kind="stable")]
    return spans[likely].astype(np.float64), np.exp(logits[likely] - logits.max())


def _trimmed(event: np.ndarray, shown: np.ndarray | None) -> np.ndarray:
    """Without the rows at its ends whose logits [T] of showing the sentence are far below its best.

    A ranked span hedges between the likely ones, which pays in recall but looks wrong to a person.
    """
    if shown is None:
        return event
    middles = (np.arange(len(shown)) + 0.5) / len(shown)
    if not len(rows := np.flatnonzero((event[0] < middles) & (middles < event[1]))):
        return event
    first, last = rows[shown[rows] > shown[rows].max() - FAR_BELOW][[0, -1]]
    cut = np.array([first, last + 1]) / len(shown)
    return np.where([first > rows[0], last < rows[-1]], cut, event)


def _listed(events: np.ndarray, scores: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    order = [index for index in np.argsort(-scores, kind="stable") if scores[index] >= least]
    return events[order], scores[order]


def find_events(
    best: np.ndarray,
    spans: np.ndarray,
    logits: np.ndarray,
    relevance: np.ndarray,
    line: np.ndarray | None,
    shown: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The occurrences [E, 2] and their scores [E], best first. There may be none.

    `best` is the model's first choice among spans [C, 2] with logits [C]. `line` calibrates scores.
    `shown` [T] is the match as logits, where sentences and rows share a space.
    """
    spans, probabilities = _likely(spans, logits)
    events, masses = [best.astype(np.float64)], list[float]()
    while True:
        masses.append(probabilities @ (iou(spans, events[-1]) >= HIT))
        apart, events[-1] = _apart(spans, events[-1]), _trimmed(events[-1], shown)
        spans, probabilities = spans[apart], probabilities[apart]
        if not len(spans) or probabilities[0] < AS_LIKELY * LEAST_SCORE:
            break
        events.append(_best_around(spans, probabilities))
    kept = np.minimum(np.divide(masses, AS_LIKELY * max(masses) + 1e-30), 1)
    supports = np.array([support(relevance, event) for event in events])
    scores = platt_scale(supports, IDENTITY if line is None else line) * kept
    # The first choice is the likeliest to be right, so no other is listed above it.
    scores[0] = scores.max()
    return _listed(np.array(events), scores, LEAST_SCORE)


def by_presence(
    events: np.ndarray, scores: np.ndarray, presence: float, base_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """One video's events, scored for a library. `presence` started from even odds."""
    holds_it = min(base_rate * presence / max(1 - presence, 1e-9), 1)
    return _listed(events, scores * holds_it, LEAST_IN_LIBRARY)


def by_peaks(
    spans: np.ndarray, logits: np.ndarray, chances: np.ndarray, shown: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """For a library: the best span around each peak of the rows' chances [T], scored by that."""
    chances, middles = chances.copy(), (np.arange(len(chances)) + 0.5) / len(chances)
    events, scores = np.zeros((0, 2)), list[float]()
    while chances[peak := chances.argmax()] >= LEAST_IN_LIBRARY:
        around = (spans[:, 0] < middles[peak]) & (middles[peak] < spans[:, 1])
        if not around.any():
            break
        event = _trimmed(_best_around(*_likely(spans[around], logits[around])), shown)
        if all(_apart(event[None], earlier) for earlier in events):
            events, scores = np.vstack([events, event]), [*scores, chances[peak]]
        chances[peak] = 0
        # With a row on each side, into which the smoothing has spread the peak.
        chances[np.abs(middles - event.mean()) < np.ptp(event) / 2 + 1 / len(chances)] = 0
    return events, np.array(scores)
