"""Batches on Grain, as a function of the seed and the step, sent ahead to the devices."""

import copy
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import grain
import jax
import numpy as np
from tqdm import tqdm

from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.threads import loading_threads, prefetch
from whenwhat_core.training.task import Dispatch, Examples

logger = logging.getLogger(__name__)


MEASURED_STEPS = 500  # the padding is reported from about this many, spread over an epoch
MOST_EMPTY = 0.3  # with more of an epoch's examples empty, there is a warning


@runtime_checkable
class HasRows(Protocol):
    """Examples whose features can be kept on the devices."""

    def by_row_number(self) -> tuple[Self, np.ndarray] | None:
        """The same examples with `RowNumbers` for features, and the rows that they refer to."""


class Loader[Example]:
    """Shuffles anew for each epoch if it has a seed, and keeps the examples' order otherwise."""

    def __init__(
        self,
        examples: Examples[Example],
        replicas: Replicas,
        batch_size: int,
        *,
        seed: int | None = None,
        parts: int = 1,
    ) -> None:
        self._examples, self._replicas, self._seed = examples, replicas, seed
        sizes = [len(group) for group in examples.arrange(self._rng(0))]
        self.per_step = min(math.ceil(batch_size / examples.capacity), max(sizes))
        self._steps = [math.ceil(size / self.per_step) for size in sizes]
        self.steps_per_epoch, self._count = sum(self._steps), sum(sizes)
        self.padded_size = replicas.padded_size(self.per_step, parts)
        self._epoch = functools.lru_cache(maxsize=2)(self._arrange)

    def _rng(self, epoch: int) -> np.random.Generator | None:
        return None if self._seed is None else np.random.default_rng([self._seed, epoch])

    def _arrange(self, epoch: int) -> list[np.ndarray]:
        rng = self._rng(epoch)
        groups = zip(self._examples.arrange(rng), self._steps, strict=True)
        # Steps of equal size, so that no last step has only a few examples.
        steps = [indices for group, count in groups for indices in np.array_split(group, count)]
        return steps if rng is None else [steps[place] for place in rng.permutation(len(steps))]

    def indices(self, step: int) -> np.ndarray:
        """The indices of a step's examples, padded to divide among the devices."""
        epoch, place = divmod(step, self.steps_per_epoch)
        indices = self._epoch(epoch)[place]
        padding = np.full((self.padded_size - len(indices), *indices.shape[1:]), -1)
        return np.concatenate([indices, padding])

    def names(self, step: int, chosen: np.ndarray) -> list[str]:
        return self._examples.names(self.indices(step)[chosen])

    def shape(self, step: int) -> tuple[int, ...]:
        return tuple(axis.length for axis in self._examples.usage(self.indices(step)).values())

    def _share(self, step: int) -> Example:
        return self._examples.load(self.indices(step), self._replicas.share(self.padded_size))

    def samples(self, steps: Sequence[int] | None = None) -> dict[tuple[int, ...], Example]:
        steps = range(self.steps_per_epoch) if steps is None else steps
        by_shape = {self.shape(step): step for step in steps}
        return {shape: self._share(step) for shape, step in by_shape.items()}

    def by_row_number(self, most_bytes: float) -> tuple[Self, np.ndarray | None]:
        found = self._examples.by_row_number() if isinstance(self._examples, HasRows) else None
        if not found or found[1].nbytes > most_bytes:
            return self, None
        numbered = copy.copy(self)
        numbered._examples = found[0]
        return numbered, found[1]

    def batch(self, step: int) -> Example:
        """A step's batch, on the devices."""
        return self._replicas.put(self._share(step))

    def batches(self, steps: Sequence[int]) -> Iterable[Example]:
        return _in_threads(self.batch, steps)

    def dispatches(
        self, groups: Sequence[Sequence[int]], steps: int
    ) -> Iterable[Dispatch[Example]]:
        def dispatch(group: Sequence[int]) -> Dispatch[Example]:
            return self._replicas.put(Dispatch.of([*map(self._share, group)], steps))

        return _in_threads(dispatch, groups)

    def outputs[Output](
        self, function: Callable[[Example], Output]
    ) -> Iterator[tuple[np.ndarray, Output]]:
        """Each step's indices with a mapped function's results for them, over one epoch."""
        batches = self.batches(range(self.steps_per_epoch))
        bar = tqdm(batches, "predicting", self.steps_per_epoch, leave=False, disable=None, delay=3)
        for step, result in enumerate(prefetch(map(function, bar))):
            merged = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), result)
            yield self.indices(step), merged

    def padding(self) -> dict[str, float]:
        """For each axis, the share of its places in an epoch that are padding."""
        steps = range(0, self.steps_per_epoch, self.steps_per_epoch // MEASURED_STEPS + 1)
        usages = [self._examples.usage(self.indices(step)) for step in steps]
        totals = {axis: np.sum([each[axis] for each in usages], axis=0) for axis in usages[0]}
        return {
            axis: float(1 - used / (length * self.padded_size))
            for axis, (used, length) in totals.items()
        }

    def report_waste(self) -> None:
        shares = [f"{share:.0%} of {axis}" for axis, share in self.padding().items()]
        logger.info("Padding takes %s.", ", ".join(shares))
        if self.padded_size > self.per_step:
            logger.warning(
                "The batch does not divide among %d devices and train.accumulation, so %.0f%% of "
                "each step is padding. train.batch_size=%d would take no longer.",
                self._replicas.count,
                100 * (1 - self.per_step / self.padded_size),
                self.padded_size * self._examples.capacity,
            )
        elif (empty := 1 - self._count / (self.steps_per_epoch * self.padded_size)) > MOST_EMPTY:
            logger.warning(
                "There are too few examples of each shape to fill batches this large, so %.0f%% of "
                "the steps is padding. Lower train.batch_size or train.most_shapes.",
                100 * empty,
            )


def _in_threads[Output](load: Callable[[Any], Output], items: Sequence[Any]) -> Iterable[Output]:
    threads = loading_threads()
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
    return grain.MapDataset.source(items).map(load).to_iter_dataset(options)
