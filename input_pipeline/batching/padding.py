"""Choosing the few shapes that a split's batches are padded to. Each is compiled once."""

from typing import Any, NamedTuple, Self

import numpy as np

from whenwhat_core.devices.compilation import on_cpu

# One more shape is worth compiling if it saves both this share and this number of an epoch's
# tokens. The number is for a model up to 64 wide; a wider one's tokens cost more, so fewer do.
WORTH_A_SHARE, WORTH_TOKENS = 0.03, 200_000
# An accelerator compiles no sooner and computes far faster, so a shape must save this many times
# more. All the axes of a batch together have at most this many shapes there.
ACCELERATOR_WORTH, ACCELERATOR_SHAPES = 25, 3


def round_up[Sizes: (int, np.ndarray)](size: Sizes, multiple: int) -> Sizes:
    return -(-size // multiple) * multiple


def ladder(size: int, unit: int) -> int:
    """Rounds `size` up to 1, 2, 3, 4, 6, 8, 12, ... units, so that few shapes are compiled."""
    units = -(-int(size) // unit)
    return unit * round_up(units, 2 ** max(units.bit_length() - 2, 0))


class ShapeLimits(NamedTuple):
    model_width: int  # padding costs more in a wider model
    most_shapes: int
    is_brief: bool = False  # whether training takes only a few epochs, in which to save the time
    taken: int = 1  # the number of shapes that the batch's other axes already make

    def after(self, shapes: int) -> "ShapeLimits":
        """The limits for a further axis, when the axes before it make that many shapes."""
        return self._replace(taken=shapes)

    @property
    def most(self) -> int:
        if on_cpu():
            return self.most_shapes
        return min(self.most_shapes, ACCELERATOR_SHAPES) // self.taken

    @property
    def least_saving(self) -> float:
        tokens = WORTH_TOKENS * (1 if on_cpu() else ACCELERATOR_WORTH) * (2 if self.is_brief else 1)
        return tokens * min(64 / self.model_width, 1) ** 1.5


class Shapes:
    """The lengths to pad examples of `sizes` [N] to.

    An example costs `tokens` for each position, and a fixed `besides`. Lengths are added one by
    one, for as long as each saves enough of that cost to be worth compiling.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        limits: ShapeLimits,
        *,
        unit: int = 1,
        tokens: float = 1,
        besides: float = 0,
    ) -> None:
        options, counts = np.unique(round_up(sizes, unit), return_counts=True)

        def cost(lengths: np.ndarray) -> float:
            return (tokens * lengths[lengths.searchsorted(options)] + besides) @ counts

        self.lengths = options[-1:]
        least = limits.least_saving
        while len(self.lengths) < limits.most:
            more = min((np.union1d(self.lengths, option) for option in options), key=cost)
            if cost(self.lengths) - cost(more) < max(WORTH_A_SHARE * cost(self.lengths), least):
                break
            self.lengths = more

    @classmethod
    def for_random_batches(
        cls,
        sizes: np.ndarray,
        batch_size: int,
        limits: ShapeLimits,
        *,
        unit: int = 1,
        tokens: float,
        besides: float,
    ) -> Self:
        """For an axis that batches are not grouped by, so that each is padded to its longest."""
        count = min(len(sizes) // batch_size + 1, 999)
        draws = np.random.default_rng(0).choice(sizes, (count, batch_size))
        longest = np.append(draws.max(1), sizes.max())
        examples = len(sizes) / len(longest)
        return cls(longest, limits, unit=unit, tokens=examples * tokens, besides=examples * besides)

    def holding(self, sizes: Any) -> Any:
        """The shortest length that holds each size."""
        return self.lengths[self.lengths.searchsorted(sizes)]

    def groups(self, sizes: np.ndarray) -> dict[int, np.ndarray]:
        """For each length, longest first, the indices of the sizes that are padded to it."""
        padded = self.holding(sizes)
        return {length: np.flatnonzero(padded == length) for length in self.lengths[::-1].tolist()}
