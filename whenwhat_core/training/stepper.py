"""Running training steps on the devices, up to K consecutive steps in one call (a dispatch).

Every kind of device uses this. The training features stay on the devices if they fit,
and the programs for the batches' few shapes are compiled side by side before the first step.
"""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import humanize
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Gradients, StepResult, Trainer
from whenwhat_core.training.task import Batches, Dispatch, RowNumbers, State

logger = logging.getLogger(__name__)

# With more weights than this, or on a CPU, a step takes much longer than the call that starts it.
SMALL_MODEL = 10_000_000
# Limits on a dispatch whose size is chosen automatically. The bytes are those of a host's batches.
MOST_STEPS, MOST_BYTES = 16, 2**25

# Whether the training loop needs to see the state after that many steps.
Pause = Callable[[int], bool]


class _Constants(NamedTuple):
    """The inputs that are the same in every step."""

    seed: ArrayLike
    rows: np.ndarray | None  # the training features, if they stay on the devices


class Stepper[Example]:
    """Advances `state`. Nothing is sent to the devices before `run`, so `traced` needs none."""

    def __init__(
        self, trainer: Trainer, replicas: Replicas, batches: Batches[Example], state: State
    ) -> None:
        self.state, self._trainer, self._replicas = state, trainer, replicas
        self._layout = trainer.layout(state, replicas)
        room = trainer.config.resident_share * replicas.memory
        self._batches, rows = batches.by_row_number(room)
        self._constants = _Constants(np.uint32(trainer.seed % 2**32), rows)
        self.steps_per_dispatch = trainer.config.steps_per_dispatch or self._automatic_steps()
        split = on_cpu() and self.steps_per_dispatch == 1 and replicas.parallelism != "pmap"
        self._function = (
            replicas.map_split_step(self._gradients, self._update, self._layout)
            if split
            else replicas.map_step(self._take_steps, self._layout)
        )

    def _automatic_steps(self) -> int:
        weights = sum(weight.size for weight in jax.tree.leaves(self.state.params))
        if on_cpu() or weights > SMALL_MODEL:
            return 1
        samples = self._batches.samples().values()
        size = max(sum(x.nbytes for x in jax.tree.leaves(sample)) for sample in samples)
        return min(max(MOST_BYTES // size, 1), MOST_STEPS)

    def _gradients(
        self,
        state: State,
        dispatch: Dispatch[Example],
        constants: _Constants,
        index: Array | int = 0,
    ) -> Gradients:
        batch = jax.tree.map(lambda x: x[:, index], dispatch.batches)
        return self._trainer.gradients(state, _with_features(batch, constants.rows), constants.seed)

    def _update(self, state: State, gradients: Gradients) -> tuple[State, StepResult]:
        """Ends a dispatch of one step, whose result is a stack of one."""
        state, result = self._trainer.update(state, gradients)
        return state, jax.tree.map(lambda x: x[None], result)

    def _take_steps(
        self, state: State, dispatch: Dispatch[Example], constants: _Constants
    ) -> tuple[State, StepResult]:
        """One replica's program. The steps' results are stacked along a first axis."""
        if self.steps_per_dispatch == 1:
            return self._update(state, self._gradients(state, dispatch, constants))

        @jax.jit  # so that it is traced once, for the result's shape and for the loop
        def step(state: State, index: Array) -> tuple[State, StepResult]:
            return self._trainer.update(state, self._gradients(state, dispatch, constants, index))

        def next_step(index: Array, carry: tuple[State, StepResult]) -> tuple[State, StepResult]:
            state, result = step(carry[0], index)
            return state, jax.tree.map(lambda stack, x: stack.at[index].set(x), carry[1], result)

        results = jax.tree.map(
            lambda x: np.zeros((self.steps_per_dispatch, *x.shape), x.dtype),
            jax.eval_shape(step, state, np.int32(0))[1],
        )
        # The number of steps is an input, so a shorter dispatch needs no program of its own.
        return jax.lax.fori_loop(np.int32(0), dispatch.count[0], next_step, (state, results))

    def traced(self, steps: Sequence[int] | None = None) -> Iterator[jax.stages.Traced]:
        """The program for each shape of batch among those steps, or in the first epoch."""
        replicas = self._replicas
        state = replicas.describe(self.state, self._layout)
        constants = replicas.describe(self._constants)
        for sample in self._batches.samples(steps).values():
            dispatch = replicas.describe_share(Dispatch.of([sample], self.steps_per_dispatch))
            yield self._function.trace(state, dispatch, constants)

    def compile(self, steps: Sequence[int]) -> None:
        """Compiles the shapes of those steps side by side. `run` compiles any others itself."""
        rows = self._constants.rows
        logger.info(
            "Steps to a dispatch: up to %d. Features on each device: %s.",
            self.steps_per_dispatch,
            "none" if rows is None else humanize.naturalsize(rows.nbytes),
        )
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(jax.stages.Lowered.compile, (p.lower() for p in self.traced(steps))))

    def run(self, steps: Sequence[int], pause: Pause) -> Iterator[tuple[StepResult, int]]:
        """Starts each dispatch without waiting for it, and yields its results and its length."""
        self.state = self._replicas.place(self.state, self._layout)
        self._constants = self._replicas.place(self._constants)
        size, per_epoch = self.steps_per_dispatch, self._trainer.steps_per_epoch
        for _, epoch in itertools.groupby(steps, lambda step: step // per_epoch):
            groups = group_steps([*epoch], size, self._batches.shape, pause)
            for group, dispatch in zip(groups, self._batches.dispatches(groups, size), strict=True):
                self.state, results = self._function(self.state, dispatch, self._constants)
                yield results, len(group)


def _with_features[Example](batch: Example, rows: Any) -> Example:
    """Replaces the `RowNumbers` in a batch by the features that they stand for."""

    def is_numbers(x: object) -> bool:
        return isinstance(x, RowNumbers)

    return jax.tree.map(
        lambda x: x.look_up(rows) if is_numbers(x) else x, batch, is_leaf=is_numbers
    )


def group_steps(
    steps: Sequence[int], most: int, shape: Callable[[int], object], pause: Pause
) -> list[list[int]]:
    """Cuts the steps into groups of at most `most` that share a shape and end at every pause."""
    groups: list[list[int]] = []
    for step in steps:
        last = groups[-1] if groups else []
        if 0 < len(last) < most and not pause(step) and shape(step) == shape(last[0]):
            last.append(step)
        else:
            groups.append([step])
    return groups
