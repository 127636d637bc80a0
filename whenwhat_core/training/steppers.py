"""Advancing the state on the devices: a step to a call, or on an accelerator several."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, cast

import humanize
import jax
import numpy as np
from jax import Array

from whenwhat_core.config import ELEMENTWISE_OPTIMIZERS
from whenwhat_core.devices.compilation import compile_in_background, on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.joined_weights import JoinedLoss, JoinedWeights
from whenwhat_core.training.step import Outcome, Trainer
from whenwhat_core.training.task import Batches, Dispatch, Example, RowNumbers, State, Task

logger = logging.getLogger(__name__)

# With more weights than this, a step takes much longer than its dispatch.
SMALL_MODEL = 10_000_000
# Bounds on a dispatch, when `train.steps_per_dispatch` is 0. The bytes are one host's batches.
MOST_STEPS, MOST_BYTES = 16, 2**25

Pause = Callable[[int], bool]  # whether the loop needs the state after that many steps


class SingleSteps(Generic[Example]):
    def __init__(
        self, trainer: Trainer, replicas: Replicas, batches: Batches[Example], state: State
    ) -> None:
        layout = trainer.layout(state, replicas)
        self._state, self._step = replicas.place(state, layout), trainer.compile(replicas, layout)
        self._batches = batches

    @property
    def state(self) -> State:
        return self._state

    @property
    def skipped(self) -> int:
        return int(self._state.skipped)

    def run(self, steps: Sequence[int], pause: Pause) -> Iterator[tuple[Outcome, int]]:
        """Starts the steps, and yields each call's outcome with its number of steps."""
        for batch in self._batches.batches(steps):
            self._state, outcome = self._step(self._state, batch)
            yield outcome, 1


class DispatchPrograms(Generic[Example]):
    """The programs that run one dispatch each. Making them needs no device that can run them."""

    def __init__(
        self, trainer: Trainer, replicas: Replicas, batches: Batches[Example], state: State
    ) -> None:
        config, self._replicas = trainer.config, replicas
        self.joined = None
        if config.optimizer in ELEMENTWISE_OPTIMIZERS and not config.shard_optimizer:
            self.joined = JoinedWeights(state.params)
            loss = cast(Task, JoinedLoss(trainer.task, self.joined))
            trainer, state = dataclasses.replace(trainer, task=loss), self.joined.join_state(state)
        self._trainer, self.layout = trainer, trainer.layout(state, replicas)
        self._state = replicas.describe(state, self.layout)
        self.batches, self.rows = batches.by_row_number(config.resident_share * replicas.memory)
        self._samples = self.batches.samples()

        self.steps = config.steps_per_dispatch or 1
        weights = sum(weight.size for weight in jax.tree.leaves(state.params))
        if not config.steps_per_dispatch and weights <= SMALL_MODEL:
            size = max(sum(x.nbytes for x in jax.tree.leaves(s)) for s in self._samples.values())
            self.steps = min(max(MOST_BYTES // size, 1), MOST_STEPS)
        self.function = replicas.map_dispatch(self._run, self.layout)

    def _run(
        self, state: State, dispatch: Dispatch[Example], rows: Array | None
    ) -> tuple[State, Outcome]:
        def step(state: State, index: Array | int) -> tuple[State, Outcome]:
            batch = _with_rows(jax.tree.map(lambda x: x[:, index], dispatch.batches), rows)
            return self._trainer.update(state, self._trainer.gradients(state, batch))

        if self.steps == 1:
            return step(state, 0)
        step = jax.jit(step)  # traced once, for the outcome's shape and for the loop

        def next_step(index: Array, so_far: tuple[State, Outcome]) -> tuple[State, Outcome]:
            state, outcome = step(so_far[0], index)
            return state, jax.tree.map(lambda all_, x: all_.at[index].set(x), so_far[1], outcome)

        shapes = jax.eval_shape(step, state, np.int32(0))[1]
        outcomes = jax.tree.map(lambda x: np.zeros((self.steps, *x.shape), x.dtype), shapes)
        # The count is an input, so a dispatch can end early with no further program.
        return jax.lax.fori_loop(np.int32(0), dispatch.count[0], next_step, (state, outcomes))

    def traced(self) -> Iterator[jax.stages.Traced]:
        """One for each shape of batch in the first epoch."""
        replicas = self._replicas
        for sample in self._samples.values():
            dispatch = replicas.describe_share(Dispatch.of([sample], self.steps))
            yield self.function.trace(self._state, dispatch, replicas.describe(self.rows))


def _with_rows(batch: Example, rows: Any) -> Example:
    def is_numbers(x: object) -> bool:
        return isinstance(x, RowNumbers)

    return jax.tree.map(
        lambda x: x.look_up(rows) if is_numbers(x) else x, batch, is_leaf=is_numbers
    )


class DispatchedSteps(Generic[Example]):
    """All shapes compile side by side, features stay on the devices, and steps share a call."""

    def __init__(
        self, trainer: Trainer, replicas: Replicas, batches: Batches[Example], state: State
    ) -> None:
        self._programs = programs = DispatchPrograms(trainer, replicas, batches, state)
        self.compiling = [compile_in_background(each.lower()) for each in programs.traced()]
        logger.info(
            "Shapes to compile: %d. Steps to a dispatch: up to %d. Features on each device: %s.",
            len(self.compiling),
            programs.steps,
            "none" if programs.rows is None else humanize.naturalsize(programs.rows.nbytes),
        )
        state = programs.joined.join_state(state) if programs.joined else state
        self._state = replicas.place(state, programs.layout)
        self._rows, self._per_epoch = replicas.place(programs.rows), trainer.steps_per_epoch

    @property
    def state(self) -> State:
        """With named weights."""
        joined = self._programs.joined
        return joined.split_state(self._state) if joined else self._state

    @property
    def skipped(self) -> int:
        return int(self._state.skipped)

    def run(self, steps: Sequence[int], pause: Pause) -> Iterator[tuple[Outcome, int]]:
        programs = self._programs
        for future in self.compiling:
            future.result()
        for _, epoch in itertools.groupby(steps, lambda step: step // self._per_epoch):
            runs = runs_of_steps([*epoch], programs.steps, programs.batches.shape, pause)
            for own, dispatch in zip(
                runs, programs.batches.dispatches(runs, programs.steps), strict=True
            ):
                self._state, outcome = programs.function(self._state, dispatch, self._rows)
                yield outcome, len(own)


def runs_of_steps(
    steps: Sequence[int], most: int, shape: Callable[[int], object], pause: Pause
) -> list[list[int]]:
    """Cuts the steps into runs of one shape, which end at every pause."""
    runs: list[list[int]] = []
    for step in steps:
        if runs and len(runs[-1]) < most and not pause(step) and shape(step) == shape(runs[-1][0]):
            runs[-1].append(step)
        else:
            runs.append([step])
    return runs


def stepper(
    trainer: Trainer, replicas: Replicas, batches: Batches[Example], state: State
) -> SingleSteps[Example] | DispatchedSteps[Example]:
    single = on_cpu() and not trainer.config.steps_per_dispatch
    return (SingleSteps if single else DispatchedSteps)(trainer, replicas, batches, state)
