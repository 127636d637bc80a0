"""Batches on Grain, as a function of the seed and the step, sent ahead to the devices."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np
from tqdm import tqdm

from input_pipeline.batching.padding import Rooms
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.prefetch import prefetch
from whenwhat_core.live import UNLIMITED
from whenwhat_core.training.task import Examples

logger = logging.getLogger(__name__)


class Loader:
    """Shuffles anew for each epoch if it has a seed, and keeps the examples' order otherwise."""

    def __init__(
        self,
        examples: Examples,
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
        self._parts = replicas.count * parts
        sample = range(min(self.steps_per_epoch, 200))
        self._rooms = Rooms(list(map(self._words, sample))) if examples.skips_padding else None

    def _rng(self, epoch: int) -> np.random.Generator | None:
        return None if self._seed is None else np.random.default_rng([self._seed, epoch])

    def _arrange(self, epoch: int) -> list[np.ndarray]:
        rng = self._rng(epoch)
        groups = zip(self._examples.arrange(rng), self._steps, strict=True)
        # Even steps, rather than a last one whose gradient rests on a few examples.
        steps = [rows for group, count in groups for rows in np.array_split(group, count)]
        return steps if rng is None else [steps[place] for place in rng.permutation(len(steps))]

    def rows(self, step: int) -> np.ndarray:
        """The rows of a step's examples, padded to divide among the devices."""
        epoch, place = divmod(step, self.steps_per_epoch)
        rows = self._epoch(epoch)[place]
        padding = np.full((self.padded_size - len(rows), *rows.shape[1:]), -1)
        return np.concatenate([rows, padding])

    def names(self, step: int, chosen: np.ndarray) -> list[str]:
        return self._examples.names(self.rows(step)[chosen])

    def _words(self, step: int) -> float:
        """The mean of an example, in the fullest of the parts that the step is computed in."""
        return self._examples.words(self.rows(step)).reshape(self._parts, -1).mean(1).max()

    def batch(self, step: int) -> Any:
        """On the devices."""
        room = self._rooms.holding(self._words(step)) if self._rooms else UNLIMITED
        share = self._replicas.share(self.padded_size)
        return self._replicas.put(self._examples.load(self.rows(step), share, room))

    def batches(self, steps: Sequence[int]) -> Iterable[Any]:
        return (
            grain.MapDataset.source(steps)
            .map(self.batch)
            .to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))
        )

    def outputs(self, function: Callable[[Any], Any]) -> Iterator[tuple[np.ndarray, Any]]:
        """Each step's rows with a mapped function's results for them, over one epoch."""
        batches = self.batches(range(self.steps_per_epoch))
        bar = tqdm(batches, "predicting", self.steps_per_epoch, leave=False, disable=None, delay=3)
        for step, result in enumerate(prefetch(map(function, bar))):
            merged = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), result)
            yield self.rows(step), merged

    def report_waste(self) -> None:
        if self.padded_size > self.per_step:
            logger.warning(
                "The batch does not divide among %d devices and train.accumulation, so %.0f%% of "
                "each step is padding. train.batch_size=%d would take no longer.",
                self._replicas.count,
                100 * (1 - self.per_step / self.padded_size),
                self.padded_size * self._examples.capacity,
            )
