"""Batches on Grain, as a function of the seed and the step, sent ahead to the devices."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import grain
import jax
import numpy as np
from tqdm import tqdm

from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.prefetch import prefetch
from whenwhat_core.io.threads import loading_threads
from whenwhat_core.training.task import Example, Examples

logger = logging.getLogger(__name__)

Output = TypeVar("Output")


class Loader(Generic[Example]):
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
        self.steps_per_epoch = sum(self._steps)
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

    def batch(self, step: int) -> Example:
        """A step's batch, on the devices."""
        share = self._replicas.share(self.padded_size)
        return self._replicas.put(self._examples.load(self.indices(step), share))

    def batches(self, steps: Sequence[int]) -> Iterable[Example]:
        threads = loading_threads()
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
        return grain.MapDataset.source(steps).map(self.batch).to_iter_dataset(options)

    def outputs(self, function: Callable[[Example], Output]) -> Iterator[tuple[np.ndarray, Output]]:
        """Each step's indices with a mapped function's results for them, over one epoch."""
        batches = self.batches(range(self.steps_per_epoch))
        bar = tqdm(batches, "predicting", self.steps_per_epoch, leave=False, disable=None, delay=3)
        for step, result in enumerate(prefetch(map(function, bar))):
            merged = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), result)
            yield self.indices(step), merged

    def report_waste(self) -> None:
        if self.padded_size > self.per_step:
            logger.warning(
                "The batch does not divide among %d devices and train.accumulation, so %.0f%% of "
                "each step is padding. train.batch_size=%d would take no longer.",
                self._replicas.count,
                100 * (1 - self.per_step / self.padded_size),
                self.padded_size * self._examples.capacity,
            )
