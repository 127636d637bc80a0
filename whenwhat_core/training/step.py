"""The training state and the per-replica step that advances it."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import DATA_AXIS, WHOLE, Layout, Replicas
from whenwhat_core.training.optimizer import (
    build_optimizer,
    learning_rate_schedule,
    sharded_layout,
    sharded_update,
)
from whenwhat_core.training.random import random_key
from whenwhat_core.training.task import TRAINED, Loss, Params, State, Task


class Gradients(NamedTuple):
    """The gradient and the loss, summed over the whole batch."""

    values: Params
    loss: Loss
    not_finite: Array  # [B] the examples whose own loss is not finite


class StepResult(NamedTuple):
    """What one step reports about the whole batch."""

    loss: Loss  # zero, if the step was skipped
    skipped: Array
    not_finite: Array  # [B] the examples whose own loss is not finite
    learning_rate: Array

    def unstack(self, count: int) -> list["StepResult"]:
        """The first `count` results of a dispatch, which stacks them along a first axis."""
        return [jax.tree.map(operator.itemgetter(n), self) for n in range(count)]


@dataclasses.dataclass(frozen=True)
class Trainer[Example]:
    """Pure functions that make and advance a `State`."""

    task: Task[Example, Any]
    config: TrainConfig
    seed: int
    steps_per_epoch: int
    first_params: Params

    @functools.cached_property
    def schedule(self) -> optax.Schedule:
        return learning_rate_schedule(self.config, self.steps_per_epoch)

    @functools.cached_property
    def optimizer(self) -> optax.GradientTransformation:
        return build_optimizer(self.config, self.schedule)

    def init(self) -> State:
        """The state before the first step, in host memory."""
        params = {name: each for name, each in self.first_params.items() if name in TRAINED}
        constants = {n: each for n, each in self.first_params.items() if n not in TRAINED}
        optimizer = jax.device_get(self.optimizer.init(params))
        zero: Any = np.zeros((), np.int32)
        return State(zero, params, constants, params if self.config.ema else None, optimizer, zero)

    def weights(self, state: State) -> Params:
        """All the variables to predict with, in host memory."""
        trained = state.params if state.average is None else state.average
        return jax.tree.map(np.array, state.constants | trained)

    def layout(self, state: State, replicas: Replicas) -> Layout:
        """Which parts of the state are sharded among the replicas."""
        if not self.config.shard_optimizer:
            return WHOLE
        layout = jax.tree.broadcast(WHOLE, state)
        return layout._replace(optimizer=sharded_layout(state.optimizer, replicas.count))

    def step(self, state: State, batch: Example) -> tuple[State, StepResult]:
        """One step, from this replica's share of the batch."""
        return self.update(state, self.gradients(state, batch, self.seed))

    def gradients(self, state: State, batch: Example, seed: ArrayLike) -> Gradients:
        """The seed is an input, so that runs of several seeds can share a compiled program."""
        gradients, losses = self._summed_gradients(state, batch, seed)
        loss = jax.tree.map(jnp.sum, losses)
        if jax.lax.axis_size(DATA_AXIS) > 1:
            gradients, loss = jax.lax.psum((gradients, loss), DATA_AXIS)
        not_finite = jax.lax.all_gather(~jnp.isfinite(losses.sums["loss"]), DATA_AXIS, tiled=True)
        return Gradients(gradients, loss, not_finite)

    def update(self, state: State, summed: Gradients) -> tuple[State, StepResult]:
        """A step whose loss or gradient is not finite is counted, and changes nothing else."""
        gradients, loss, not_finite = summed
        gradients = optax.tree.scale(1 / jnp.maximum(loss.items, 1).astype(jnp.float32), gradients)
        finite = jnp.isfinite(optax.tree.norm(gradients)) & jnp.isfinite(loss.sums["loss"])
        # Clipping comes before the optimiser, which may see only a shard of each gradient.
        clip = optax.clip_by_global_norm(self.config.clip_norm)
        gradients, _ = clip.update(gradients, optax.EmptyState())
        updated, reported = jax.lax.cond(
            finite,
            lambda: (self._updated(state, gradients), loss),
            lambda: (state._replace(skipped=state.skipped + 1), optax.tree.zeros_like(loss)),
        )
        result = StepResult(reported, ~finite, not_finite, self.schedule(state.step))
        return updated._replace(step=state.step + 1), result

    def _updated(self, state: State, gradients: Params) -> State:
        update = self.optimizer.update
        if self.config.shard_optimizer:
            update = functools.partial(sharded_update, self.optimizer)
        updates, optimizer = update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        average = None
        if self.config.ema:
            # The decay starts low, so that in a short run the average leaves the first weights.
            decay = jnp.minimum(self.config.ema, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(params, state.average, 1 - decay)
        return state._replace(params=params, average=average, optimizer=optimizer)

    def _summed_gradients(
        self, state: State, batch: Example, seed: ArrayLike
    ) -> tuple[Params, Loss]:
        """The gradient of the summed loss, and each example's loss."""
        # An example's key depends on its position in the whole batch, not on which replica has it.
        size = len(jax.tree.leaves(batch)[0])
        positions = jax.lax.axis_index(DATA_AXIS) * size + jnp.arange(size)
        step_key = jax.random.fold_in(random_key(seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, positions)

        @functools.partial(jax.grad, has_aux=True)
        def gradients(params: Params, part: tuple[Example, Array]) -> tuple[Array, Loss]:
            losses = jax.vmap(self.task.loss, (None, 0, 0))(state.constants | params, *part)
            return losses.sums["loss"].sum(), losses

        if self.config.accumulation == 1:
            return gradients(state.params, (batch, keys))

        def add_part(total: Params, part: tuple[Example, Array]) -> tuple[Params, Loss]:
            own, losses = gradients(state.params, part)
            return optax.tree.add(total, own), losses

        parts = jax.tree.map(
            lambda x: x.reshape(self.config.accumulation, -1, *x.shape[1:]), (batch, keys)
        )
        total, losses = jax.lax.scan(add_part, optax.tree.zeros_like(state.params), parts)
        return total, jax.tree.map(jnp.ravel, losses)
