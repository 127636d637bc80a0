"""Searching many videos: all rows shortlist the passages, and the grounder places the edges."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from hlgt_jax.events import SAME_OCCURRENCE

# A long video is shortlisted in passages of so many rows, each grounded with two margins.
PASSAGE, MARGIN = 128, 64


class Found(NamedTuple):
    video: str
    start: float
    end: float
    score: float


class _Moment(Protocol):
    @property
    def video(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def score(self) -> float: ...


Ranked = TypeVar("Ranked", bound=_Moment)


class Passages(NamedTuple):
    """Arrays with one element for each passage."""

    video: np.ndarray
    start: np.ndarray  # rows of that video
    stop: np.ndarray


def passages_of(lengths: np.ndarray, *, cut: bool) -> Passages:
    """Of videos with those numbers of rows. Without `cut`, each video is one passage."""
    is_long = cut & (lengths > PASSAGE + 2 * MARGIN)
    counts = np.where(is_long, -(-lengths // PASSAGE), 1)
    video = np.arange(len(lengths)).repeat(counts)
    start = PASSAGE * (np.arange(len(video)) - (counts.cumsum() - counts)[video])
    stop = np.where(is_long[video], np.minimum(start + PASSAGE, lengths[video]), lengths[video])
    return Passages(video, start, stop)


def with_margins(start: int, stop: int, rows: int) -> slice:
    """The rows to ground for a passage. At a video's end, the other margin is wider."""
    size = min(max(stop - start, PASSAGE + 2 * MARGIN), rows)
    first = min(max(start - MARGIN, 0), rows - size)
    return slice(first, first + size)


def smoothed(keys: np.ndarray) -> np.ndarray:
    """[T, K]: the mean of each row and its neighbours, since one row may match by chance."""
    sums, counts = keys.astype(np.float32), np.ones((len(keys), 1), np.float32)
    for values in (sums, counts):
        own = values.copy()
        values[1:] += own[:-1]
        values[:-1] += own[1:]
    return sums / counts


def distinct(moments: Iterable[Ranked], top: int) -> list[Ranked]:
    """The best first, without those that are of the same occurrence as a better one."""

    def same(a: Ranked, b: Ranked) -> bool:
        shared = min(a.end, b.end) - max(a.start, b.start)
        shorter = min(a.end - a.start, b.end - b.start)
        return a.video == b.video and shared > SAME_OCCURRENCE * shorter

    best: list[Ranked] = []
    for each in sorted(moments, key=lambda moment: -moment.score):
        if len(best) < top and not any(same(each, other) for other in best):
            best.append(each)
    return best


def best_moments(shortlist: Iterable[list[Found]], top: int, patience: float) -> list[Found]:
    """The best distinct moments, from those of each passage, with the likeliest passage first.

    It stops once `patience` passages in a row have added nothing.
    """
    best, in_vain = list[Found](), 0
    for moments in shortlist:
        before, best = best, distinct(best + moments, top)
        in_vain = in_vain + 1 if best == before else 0
        if in_vain >= patience:
            break
    return best
