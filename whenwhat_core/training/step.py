"""The training state and the per-replica step that advances it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from whenwhat_core.bundles import Bundles
from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.compilation import stored
from whenwhat_core.devices.mesh import DATA_AXIS, WHOLE
from whenwhat_core.devices.sharded_optimizer import sharded_layout, sharded_update
from whenwhat_core.nn.random import random_key
from whenwhat_core.training.task import BACKBONES, Loss, Params, Task


class State(NamedTuple):
    step: Array
    params: Params  # as `Bundles`
    average: Params  # running average of `params`; None without one
    optimizer: Any
    skipped: Array  # steps so far that changed nothing, since they were not finite


class Outcome(NamedTuple):
    """Of one step, over the whole batch."""

    loss: Loss  # zero, if the step was skipped
    skipped: Array
    spoilt: Array  # [B] the examples whose own loss is not finite


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Pure functions that make and advance a `State`."""

    task: Task
    config: TrainConfig
    seed: int
    steps_per_epoch: int
    first_params: Params

    def learning_rate(self, step: Any) -> Any:
        """Linear up, then linear down. Plain arithmetic, so that it serves on the host too."""
        total = self.config.epochs * self.steps_per_epoch
        warmup = int(self.config.warmup * total)
        rising, falling = (step + 1) / (warmup + 1), (total - step) / (total - warmup)
        return self.config.learning_rate * (rising * (step < warmup) + falling * (step >= warmup))

    @property
    def optimizer(self) -> optax.GradientTransformation:
        matrices = functools.partial(jax.tree.map, lambda x: x.ndim > 1)
        slower = self.config.backbone_learning_rate / self.config.learning_rate
        return optax.chain(
            optax.adamw(self.learning_rate, weight_decay=self.config.weight_decay, mask=matrices),
            optax.masked(optax.scale(slower), lambda params: {n: n == BACKBONES for n in params}),
        )

    @functools.cached_property
    def bundles(self) -> Bundles:
        return Bundles(self.first_params)

    def init(self) -> State:
        """In host memory, with nothing to compile: the optimiser's state starts as zeros."""
        params = self.bundles.join(self.first_params)
        shapes = jax.eval_shape(self.optimizer.init, params)
        optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        zero: Any = np.zeros((), np.int32)
        return State(zero, params, params if self.config.ema else None, optimizer, zero)

    def weights(self, state: State) -> Params:
        """The parameters to predict with, in host memory."""
        bundled = state.params if state.average is None else state.average
        return self.bundles.split(jax.tree.map(np.array, bundled))

    def layout(self, state: State, replicas: int) -> Any:
        """Which parts of the state are sliced among the replicas."""
        if not self.config.shard_optimizer:
            return WHOLE
        layout = jax.tree.broadcast(WHOLE, state)
        return layout._replace(optimizer=sharded_layout(state.optimizer, replicas))

    def step(self, state: State, batch: Any) -> tuple[State, Outcome]:
        """One update from this replica's share of the batch."""
        gradients, losses = self._summed_gradients(
            self.bundles.split(state.params), state.step, batch
        )
        gradients = self.bundles.join(gradients, jnp)
        loss = jax.tree.map(jnp.sum, losses)
        if jax.lax.axis_size(DATA_AXIS) > 1:  # a sum over one replica would still copy
            gradients, loss = jax.lax.psum((gradients, loss), DATA_AXIS)
        items, norm = jnp.maximum(loss.items, 1), optax.tree.norm(gradients)
        scale = 1 / jnp.maximum(items, norm / self.config.clip_norm)  # the mean, clipped
        finite = jnp.isfinite(norm) & jnp.isfinite(loss.sums["loss"])
        # A choice for each number would keep the old moments alive, and so copy them.
        state, loss = jax.lax.cond(
            finite,
            lambda: (self._updated(state, optax.tree.scale(scale, gradients)), loss),
            lambda: (state._replace(skipped=state.skipped + 1), optax.tree.zeros_like(loss)),
        )
        spoilt = jax.lax.all_gather(~jnp.isfinite(losses.sums["loss"]), DATA_AXIS, tiled=True)
        return state._replace(step=state.step + 1), Outcome(loss, ~finite, spoilt)

    def _updated(self, state: State, gradients: Params) -> State:
        update = self.optimizer.update
        if self.config.shard_optimizer:
            update = functools.partial(sharded_update, self.optimizer)
        updates, optimizer = update(gradients, state.optimizer, state.params)
        # A kernel that overwrites its input may not be vectorised, so it gets no more than a sum.
        params = optax.apply_updates(state.params, jax.tree.map(stored, updates))
        average = None
        if self.config.ema:
            # The average forgets quickly at first, so that a short run is not held at its start.
            decay = jnp.minimum(self.config.ema, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(params, state.average, 1 - decay)
        return state._replace(params=params, average=average, optimizer=optimizer)

    def _summed_gradients(self, params: Params, step: Array, batch: Any) -> tuple[Params, Loss]:
        """With each example's loss."""
        # An example's key depends on its place in the whole batch, not on which replica has it.
        size = len(jax.tree.leaves(batch)[0])
        places = jax.lax.axis_index(DATA_AXIS) * size + jnp.arange(size)
        step_key = jax.random.fold_in(random_key(self.seed), step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, places)

        @functools.partial(jax.grad, has_aux=True)
        def gradients(params: Params, part: tuple[Any, Array]) -> tuple[Array, Loss]:
            losses = jax.vmap(self.task.loss, (None, 0, 0))(params, *part)
            return losses.sums["loss"].sum(), losses

        if self.config.accumulation == 1:
            return gradients(params, (batch, keys))

        def add_part(total: Any, part: Any) -> tuple[Params, Loss]:
            own, losses = gradients(params, part)
            return optax.tree.add(total, own), losses

        parts = jax.tree.map(
            lambda x: x.reshape(self.config.accumulation, -1, *x.shape[1:]), (batch, keys)
        )
        total, losses = jax.lax.scan(add_part, optax.tree.zeros_like(params), parts)
        return total, jax.tree.map(jnp.ravel, losses)
