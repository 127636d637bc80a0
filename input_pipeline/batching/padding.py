"""Choosing the few shapes that a split's batches are padded to. Each is compiled once."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from whenwhat_core.live import UNLIMITED, Room

# A further shape must save this share of an epoch's tokens and, in a model up to 64 wide, this
# many of them. A wider model's tokens cost more, so fewer will do.
WORTH_A_SHARE, WORTH_TOKENS = 0.03, 200_000
# From this width on, a row costs more to compute than to move out of the way.
WIDE = 192
# What a padded word still costs then, in attention and in normalisation, as a share of a live one.
SKIPPED_COST = 0.25

Sizes = TypeVar("Sizes", int, np.ndarray)


def round_up(size: Sizes, multiple: int) -> Sizes:
    return -(-size // multiple) * multiple


def ladder(size: int, unit: int) -> int:
    """The first of 1, 2, 3, 4, 6, 8, 12, ... units to hold `size`: few shapes, little waste."""
    units = -(-int(size) // unit)
    return unit * round_up(units, 2 ** max(units.bit_length() - 2, 0))


class Shapes:
    """The lengths to pad examples of `sizes` [N] to.

    An example costs `tokens` for each place, and `besides` whatever its length.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        config: Any,
        *,
        unit: int = 1,
        tokens: float = 1,
        besides: float = 0,
    ) -> None:
        options, counts = np.unique(round_up(sizes, unit), return_counts=True)

        def cost(lengths: np.ndarray) -> float:
            return (tokens * lengths[lengths.searchsorted(options)] + besides) @ counts

        self.lengths = options[-1:]
        least = WORTH_TOKENS * min(64 / config.model.width, 1) ** 1.5
        while len(self.lengths) < config.train.most_shapes:
            more = min((np.union1d(self.lengths, option) for option in options), key=cost)
            if cost(self.lengths) - cost(more) < max(WORTH_A_SHARE * cost(self.lengths), least):
                break
            self.lengths = more

    def holding(self, sizes: Any) -> Any:
        """The shortest length that holds each size."""
        return self.lengths[self.lengths.searchsorted(sizes)]

    def groups(self, sizes: np.ndarray) -> dict[int, np.ndarray]:
        """For each length, longest first, the places of the sizes that are padded to it."""
        padded = self.holding(sizes)
        return {length: np.flatnonzero(padded == length) for length in self.lengths[::-1].tolist()}


class Rooms:
    """The one or two sizes of `Room` that batches get, from what a sample of them `needed`."""

    def __init__(self, needed: Sequence[float]) -> None:
        usual, most = np.ceil([np.quantile(needed, 0.8), 1.03 * max(needed)])
        self._sizes = [usual, most] if most > 1.3 * usual else [most]

    def holding(self, words: float) -> Room:
        return Room(next((size for size in self._sizes if size >= words), UNLIMITED))
