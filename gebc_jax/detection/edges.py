"""The edges between a video's rows, a block at a time, so that any length takes the same memory.

Rows that are much finer than half a second are first averaged into *ticks*. An *edge* lies between
two ticks, and is where a boundary can be found.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from input_pipeline.features.lazy_rows import Rows

TICK = 0.5  # seconds
BLOCK_ROWS = 1024
MARGIN = 100  # ticks that a block has on each side of its own. No score may look further.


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
        padded, count = np.pad(self.ticks, ((reach, reach), (0, 0))), len(self.times)
        sums = sliding_window_view(padded, reach, axis=0).sum(-1)
        sizes = np.minimum(np.arange(1, count + 1, dtype=np.float32), reach)[:, None]
        return sums[1 : count + 1] / sizes, sums[reach + 1 : -1] / sizes[::-1]

    def novelty(self, reach: int) -> np.ndarray:
        """[E] how far the two sides differ. For sides of equal length, one less their cosine."""
        before, after = self.sides(reach)
        size = (np.square(before) + np.square(after)).sum(-1)
        return np.square(before - after).sum(-1) / size.clip(1e-12)


def blocks(rows: Rows, step: float) -> Iterator[Block]:
    """Of a video that has a row every `step` seconds."""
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
    """Their times in seconds, in order."""
    for block in blocks(rows, step):
        yield from block.times[detector(block) & block.own].round(3).tolist()
