"""Distinct occurrences of a sentence, for people. Benchmarks get ranked alternatives instead.

The model's distribution over spans sums to 1, however often the sentence happens. So it only places
the occurrences. Each is scored by its own rows. All spans here are in shares of the video.
"""

import math
from typing import NamedTuple

import numpy as np

from hlgt_jax.heads.spans import HIT, THRESHOLDS
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import iou
from whenwhat_core.calibration import IDENTITY, logit, platt_scale

# Every score is on one scale from 0 to 1. These are the least that are called fair and strong.
FAIR, STRONG = 0.3, 0.6
# An occurrence keeps its whole score while its probability is at least this share of the best's.
AS_LIKELY = 0.02
# Two spans are of one occurrence if they share more than this much of the shorter one, or if
# they touch and one is shorter than this much of the other.
SAME_OCCURRENCE = 0.25
# In logits: an event stops at a row that is this far below its peak, and two peaks are separate
# occurrences only if the rows between them dip this far below the lower one.
FAR_BELOW, DIP = 3.0, 0.4
RISE = 1.0  # an event also stops at a valley beyond which the rows rise by this much again
# A span loses this weight times the square of the log of its length over so many seconds.
LENGTH_WEIGHT, USUAL_SECONDS = 0.5, 10.0
NEARLY_ALL = 0.8  # a span with this share of the rows that show the sentence gets all of them
_NEAREST = 48  # the spans among which an occurrence's edges are chosen


class Grounding(NamedTuple):
    """What a model makes of one sentence in one video."""

    best: np.ndarray  # [2] its first choice
    spans: np.ndarray  # [C, 2]
    logits: np.ndarray  # [C] of those spans
    presence: float
    relevance: np.ndarray  # [T] from 0 to 1
    # [T], where sentences and rows share a space: each row's own match, as the logit of a score.
    # The relevance is that score, or in pictures that of the mean of neighbouring rows.
    row_logits: np.ndarray | None = None
    has_learned: bool = False  # whether labels have shown that model how long a moment should be


class Event(NamedTuple):
    start: float
    end: float
    score: float
    peak: float  # the middle of its best row


class Limits(NamedTuple):
    """Which events are wanted."""

    least: float = 0.0  # score
    most: float = math.inf  # their number
    longest: float = math.inf  # seconds


def strength(score: float) -> str:
    return "strong" if score >= STRONG else "fair" if score >= FAIR else "weak"


def in_seconds(event: Event, extent: float, duration: float, offset: float = 0.0) -> Event:
    """For rows that cover `extent` seconds from `offset`, in a video of that duration."""
    shares = event.start, event.end, event.peak
    start, end, peak = (round(min(offset + share * extent, duration), 3) for share in shares)
    # The last row may reach past the video's end.
    return Event(start, end, round(event.score, 6), peak if peak < end else (start + end) / 2)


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


def _run_around(mask: np.ndarray, row: int) -> slice:
    """The unbroken run of True that holds the row."""
    gaps = np.flatnonzero(~mask)
    place = gaps.searchsorted(row)
    return slice(
        gaps[place - 1] + 1 if place else 0, gaps[place] if place < len(gaps) else len(mask)
    )


def _between_valleys(level: np.ndarray, peak: int) -> np.ndarray:
    """[T]: the rows from the peak to the nearest deep valley on each side."""
    inside = np.ones(len(level), bool)
    for way, mask in ((level[peak:], inside[peak:]), (level[peak::-1], inside[peak::-1])):
        if len(risen := np.flatnonzero(way - np.minimum.accumulate(way) > RISE)):
            mask[way[: risen[0]].argmin() + 1 :] = False
    return inside


def _event(span: np.ndarray, values: np.ndarray, score: float, longest: float) -> Event:
    """Its peak is at the highest of the rows' values [T]. A long span is cut around that."""
    middles = (np.arange(len(values)) + 0.5) / len(values)
    outside = np.maximum(span[0] - middles, middles - span[1]).clip(0)
    rows = np.flatnonzero(outside == outside.min())
    # Of rows that match equally well, the middle one is furthest from a cut.
    rows = rows[values[rows] >= values[rows].max() - 1e-6]
    peak, length = middles[rows[len(rows) // 2]].clip(*span), min(span[1] - span[0], longest)
    start = max(min(peak - length / 2, span[1] - length), span[0])
    return Event(float(start), float(start + length), float(score), float(peak))


def find_events(
    grounding: Grounding, seconds: float, limits: Limits, coefficients: np.ndarray = IDENTITY
) -> list[Event]:
    """The occurrences in a video of so many seconds, best first.

    With a pretrained match, they lie at its peaks. Otherwise they are the model's likely spans,
    and a score is the mean relevance of a span's rows, calibrated by Platt's `coefficients`.
    """
    if grounding.row_logits is not None:
        return events_at_peaks(
            grounding.row_logits, grounding.relevance, seconds, limits, grounding
        )
    spans, probabilities = _likely(grounding.spans, grounding.logits)
    found, masses = [grounding.best.astype(np.float64)], list[float]()
    while True:
        masses.append(probabilities @ (iou(spans, found[-1]) >= HIT))
        others = ~same_occurrence(spans, found[-1])
        spans, probabilities = spans[others], probabilities[others]
        if not len(spans) or probabilities[0] < AS_LIKELY / 10:
            break
        found.append(_best_around(spans, probabilities))
    kept = np.minimum(np.divide(masses, AS_LIKELY * max(masses) + 1e-30), 1)
    supports = np.array([support(grounding.relevance, span) for span in found])
    scores = platt_scale(supports, coefficients) * kept
    # Relevance alone is a poor guide to which occurrence is meant, so the spans' probability counts
    # too. No event then scores above one that comes before it.
    order = np.argsort(-scores * masses, kind="stable")
    scores[order] = np.minimum.accumulate(scores[order])
    return [
        _event(found[n], grounding.relevance, scores[n], limits.longest / seconds)
        for rank, n in enumerate(order)
        if scores[n] >= limits.least and rank < limits.most
    ]


def events_at_peaks(
    row_logits: np.ndarray,
    scores: np.ndarray,
    seconds: float,
    limits: Limits,
    grounding: Grounding | None = None,
    far_below: float = FAR_BELOW,
) -> list[Event]:
    """An event at each separate peak of the rows' scores [T], best first.

    It has the rows around the peak whose own logits [T] are not far below the peak's. If a model's
    `grounding` is given, it has only those of them in the model's best span around the peak.
    A model that has learned from labels places the edges by itself.
    """
    rows, level = len(scores), logit(scores.astype(np.float64).clip(1e-30, 1 - 1e-9))
    padded = np.pad(level, 1, constant_values=-np.inf)
    peaks = np.flatnonzero(
        (level >= padded[:-2]) & (level >= padded[2:]) & (scores >= limits.least)
    )
    passed, taken, events = np.zeros(rows, bool), np.zeros(rows, bool), list[Event]()
    for peak in peaks[np.argsort(-level[peaks], kind="stable")]:
        if len(events) >= limits.most:
            break
        if passed[peak] or taken[peak]:
            continue
        passed[hill := _run_around(level > level[peak] - DIP, peak)] = True
        if level[hill].max() > level[peak]:  # it is only a shoulder of a higher peak
            continue
        is_near = np.maximum(level, row_logits) > level[peak] - far_below
        run = _run_around(is_near & _between_valleys(level, peak) & ~taken, peak)
        # Averaging has spread the match into a row on each side, which may not show it at all.
        shown = run.start + np.flatnonzero(row_logits[run] > row_logits[run].max() - far_below)
        span = np.array([shown[0], shown[-1] + 1]) / rows
        top = _run_around(level > level[peak] - 1e-6, peak)  # a cue or a slide has equal rows
        core = (np.clip([top.start, top.stop - 1], shown[0], shown[-1]) + np.arange(2)) / rows
        if grounding and (best := _best_span_at(grounding, core, seconds)) is not None:
            inside = best.clip([span[0], core[1]], [core[0], span[1]])
            is_nearly_all = np.ptp(inside) >= NEARLY_ALL * np.ptp(span)
            span = best if grounding.has_learned else span if is_nearly_all else inside
        event = _event(span, row_logits, scores[peak], limits.longest / seconds)
        taken[round(span[0] * rows) : round(span[1] * rows)] = True
        if not any(same_occurrence(np.array([event[:2]]), np.array(e[:2])) for e in events):
            events.append(event)
    return events


def _best_span_at(grounding: Grounding, core: np.ndarray, seconds: float) -> np.ndarray | None:
    """The best of the spans that overlap the `core` [2].

    A ranked span hedges by being long, which pays in recall but is no use to cut with.
    """
    around = iou(grounding.spans, core) > 1e-4
    if not len(spans := grounding.spans[around]):
        return None
    excess = np.log(((spans[:, 1] - spans[:, 0]) * seconds / USUAL_SECONDS).clip(1))
    penalty = 0 if grounding.has_learned else LENGTH_WEIGHT * excess**2
    return _best_around(*_likely(spans, grounding.logits[around] - penalty))
