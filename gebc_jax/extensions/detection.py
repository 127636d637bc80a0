"""Finding a video's boundaries, which the paper takes as given, and scoring those found.

Rows that are much finer than half a second are first averaged into *ticks*. An *edge* lies between
two ticks, and is where a boundary can be found. A video is read one block at a time, so that memory
does not grow with its length. The detector here needs no training; `learned_detector` has another.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from input_pipeline.features.collection import Rows
from input_pipeline.features.recipe import unit_rows
from whenwhat_core.windows import sums_beside_edges

TICK = 0.5  # seconds
BLOCK_ROWS = 1024
MARGIN = 100  # ticks that a block has on each side of its own. No score may look further.

# Detection by novelty compares this many ticks on each side of an edge.
REACH = 4
PEAK_REACH = 2  # a boundary has the highest score within this many edges
# A boundary's score is `DEVIATIONS` standard deviations above the mean within `SURROUNDINGS` edges.
DEVIATIONS, SURROUNDINGS = 0.6, 90
LEAST_NOVELTY = 0.04  # less than this is noise in a still picture

Times = Sequence[float]  # of one video's boundaries, in seconds


def rows_per_tick(step: float) -> int:
    return max(round(TICK / step), 1)


@dataclasses.dataclass(frozen=True)
class Block:
    """Ticks [T, F] of a video, and the E = T - 1 edges between them."""

    ticks: np.ndarray
    times: np.ndarray  # [E] seconds from the video's start
    remaining: np.ndarray  # [E] seconds to its end
    own: np.ndarray  # [E] False in the margins, which belong to other blocks

    def sides(self, reach: int) -> tuple[np.ndarray, np.ndarray]:
        """The means [E, F] of that many ticks before and after each edge, or of as many as fit."""
        before, after = sums_beside_edges(self.ticks, reach)
        sizes = np.minimum(np.arange(1, len(self.ticks), dtype=np.float32), reach)[:, None]
        return before[1:-1] / sizes, after[1:-1] / sizes[::-1]

    def novelty(self, reach: int) -> np.ndarray:
        """[E] how far the two sides differ. For sides of equal length, one less their cosine."""
        before, after = self.sides(reach)
        size = (np.square(before) + np.square(after)).sum(-1)
        return np.square(before - after).sum(-1) / size.clip(1e-12)


def blocks(rows: Rows, step: float) -> Iterator[Block]:
    """Splits a video that has a row every `step` seconds into overlapping blocks."""
    stride = rows_per_tick(step)
    count, size = len(rows) // stride, max(BLOCK_ROWS // stride, 2 * MARGIN)
    for start in range(1, count, size):
        first, last = max(start - MARGIN, 0), min(start + size + MARGIN, count)
        taken = rows[np.arange(first * stride, last * stride)].astype(np.float32)
        edges = np.arange(first + 1, last)
        # A row shows its first moment, so a change lies between that and the row before.
        times = (edges * stride - 0.5) * step
        yield Block(
            taken.reshape(last - first, stride, -1).mean(1),
            times,
            len(rows) * step - times,
            (start <= edges) & (edges < start + size),
        )


def neighbours(values: np.ndarray, reach: int) -> np.ndarray:
    """[E] -> [E, 2 x reach + 1]. The first and the last value stand in beyond the ends."""
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)


def is_peak(scores: np.ndarray, reach: int = 1) -> np.ndarray:
    """Whether each score is the highest within reach. Of equal ones, the first is."""
    padded = np.pad(scores, reach, constant_values=-np.inf)
    return sliding_window_view(padded, 2 * reach + 1).argmax(1) == reach


Detector = Callable[[Block], np.ndarray]  # says which of a block's edges are boundaries


def find_boundaries(rows: Rows, step: float, detector: Detector) -> Iterator[float]:
    """The times of the boundaries in seconds, in order."""
    for block in blocks(rows, step):
        yield from block.times[detector(block) & block.own].round(3).tolist()


def _gap(block: Block) -> np.ndarray:
    """[E] one less the cosine of the closest pair of ticks across each edge.

    It is small where a shot comes back, as when two cameras take turns on one event.
    """
    rows, count = unit_rows(block.ticks), len(block.times)
    padded = np.pad(rows, ((REACH, REACH), (0, 0)), "edge")
    closest = np.full(count, -1.0)
    for distance in range(1, 2 * REACH):
        cosines = np.einsum("tf,tf->t", padded[:-distance], padded[distance:])
        for first in range(max(1, REACH + 1 - distance), min(REACH, 2 * REACH - distance) + 1):
            closest = np.maximum(closest, cosines[first : first + count])
    return 1 - closest


def by_novelty(block: Block) -> np.ndarray:
    """Takes the edges where the pictures before and after differ unusually much."""
    # Near a video's end one side has fewer ticks, and differs more by chance.
    sizes = np.minimum(np.arange(1, len(block.times) + 1), REACH)
    reliability = 2 / (1 / sizes + 1 / sizes[::-1]) / REACH
    novelty = reliability * block.novelty(REACH)
    score = novelty + reliability * _gap(block)
    around = sliding_window_view(np.pad(score, SURROUNDINGS, "symmetric"), 2 * SURROUNDINGS + 1)
    unusual = score >= around.mean(1) + DEVIATIONS * around.std(1)
    return is_peak(score, PEAK_REACH) & unusual & (novelty > LEAST_NOVELTY)


def matches(found: Times, truth: Times, tolerance: float) -> int:
    """The most pairs within `tolerance` seconds that can be made, with no time in two."""
    waiting, count = sorted(truth, reverse=True), 0
    for time in sorted(found):
        while waiting and waiting[-1] < time - tolerance:
            waiting.pop()
        if waiting and waiting[-1] <= time + tolerance:
            waiting.pop()
            count += 1
    return count


def boundary_f1(found: Iterable[Times], truth: Iterable[Times], tolerance: float) -> float:
    """The F1 score in percent, over all the videos' boundaries together."""
    videos = list(zip(found, truth, strict=True))
    paired = sum(matches(ours, theirs, tolerance) for ours, theirs in videos)
    return 200 * paired / max(sum(len(ours) + len(theirs) for ours, theirs in videos), 1)
