"""The training state and the per-replica step that advances it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from whenwhat_core.config import TrainConfig
from whenwhat_core.mesh import DATA_AXIS
from whenwhat_core.task import BACKBONES, Loss, Params, Task


class State(NamedTuple):
    step: Array
    params: Params
    average: Params  # running average of `params`; None without one
    optimizer: Any

    @property
    def weights(self) -> Params:
        """The parameters to predict with."""
        return self.params if self.average is None else self.average


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Pure functions that make and advance a `State`."""

    task: Task
    config: TrainConfig
    seed: int
    steps_per_epoch: int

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
            optax.clip_by_global_norm(self.config.clip_norm),
            optax.adamw(self.learning_rate, weight_decay=self.config.weight_decay, mask=matrices),
            optax.masked(optax.scale(slower), lambda params: {n: n == BACKBONES for n in params}),
        )

    def init(self, example: Any, pretrained: dict[str, Params]) -> State:
        # Threefry unrolled for every weight takes longer to compile than the training step.
        params = self.task.init(jax.random.key(self.seed, impl="rbg"), example, pretrained)
        average = params if self.config.ema else None
        return State(jnp.zeros((), jnp.int32), params, average, self.optimizer.init(params))

    def step(self, state: State, batch: Any) -> tuple[State, Loss]:
        """One update from this replica's share of the batch; the loss is the whole batch's."""
        gradients, loss = jax.lax.psum(self._summed_gradients(state, batch), DATA_AXIS)
        gradients = jax.tree.map(lambda x: x / jnp.maximum(loss.items, 1), gradients)
        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        average = None
        if self.config.ema:
            # The average forgets quickly at first, so that a short run is not held at its start.
            decay = jnp.minimum(self.config.ema, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(params, state.average, 1 - decay)
        return State(state.step + 1, params, average, optimizer), loss

    def _summed_gradients(self, state: State, batch: Any) -> tuple[Params, Loss]:
        # An example's key depends on its place in the whole batch, not on which replica has it.
        size = len(jax.tree.leaves(batch)[0])
        places = jax.lax.axis_index(DATA_AXIS) * size + jnp.arange(size)
        step_key = jax.random.fold_in(jax.random.key(self.seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, places)

        @functools.partial(jax.grad, has_aux=True)
        def gradients(params: Params, part: tuple[Any, Array]) -> tuple[Array, Loss]:
            losses = jax.vmap(self.task.loss, (None, 0, 0))(params, *part)
            loss = jax.tree.map(jnp.sum, losses)
            return loss.sums["loss"], loss

        if self.config.accumulation == 1:
            return gradients(state.params, (batch, keys))

        def add_part(total: Any, part: Any) -> tuple[Any, None]:
            return optax.tree.add(total, gradients(state.params, part)), None

        parts = jax.tree.map(
            lambda x: x.reshape(self.config.accumulation, -1, *x.shape[1:]), (batch, keys)
        )
        shapes = jax.eval_shape(gradients, state.params, (batch, keys))
        return jax.lax.scan(add_part, jax.tree.map(jnp.zeros_like, shapes), parts)[0]
