"""The learning rate's schedule, the optimiser, and sharding its state among the replicas."""

import inspect
import operator

import jax
import optax
from jax import Array
from jax.sharding import PartitionSpec

from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import DATA_AXIS, WHOLE, Layout
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import BACKBONES, Params

_EXAMPLE = "config.train.optimizer = lambda schedule: optax.lion(schedule, b1=0.95)"


def learning_rate_schedule(config: TrainConfig, steps_per_epoch: int) -> optax.Schedule:
    """A linear warm-up to the peak, then a linear decay to 0."""
    total, peak = config.epochs * steps_per_epoch, config.learning_rate
    warmup = int(config.warmup * total)
    decay = optax.linear_schedule(peak, 0.0, total - warmup)
    if not warmup:
        return decay
    rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
    return optax.join_schedules([rise, decay], [warmup])


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _by_name(name: str, schedule: optax.Schedule, weight_decay: float) -> object:
    """One of Optax's optimisers. If it has weight decay, that applies to matrices only."""
    try:
        factory = operator.attrgetter(name)(optax)
        accepted = inspect.signature(factory).parameters
        masks = [each for each in ("mask", "weight_decay_mask") if each in accepted]
        decay = {"weight_decay": weight_decay} if "weight_decay" in accepted else {}
        return factory(learning_rate=schedule, **decay, **dict.fromkeys(masks, _matrices))
    except (AttributeError, TypeError):
        raise InputError(
            f"train.optimizer: Optax has no optimiser {name!r} that needs only a learning rate. "
            f"Name one such as adamw, lion or sgd, or in the config file write\n  {_EXAMPLE}"
        ) from None


def build_optimizer(config: TrainConfig, schedule: optax.Schedule) -> optax.GradientTransformation:
    optimizer = config.optimizer
    if isinstance(optimizer, str):
        optimizer = _by_name(optimizer, schedule, config.weight_decay)
    elif callable(optimizer):
        optimizer = optimizer(schedule)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"train.optimizer must give an Optax optimiser, as in\n  {_EXAMPLE}")
    slower = optax.scale(config.backbone_learning_rate / config.learning_rate)
    return optax.chain(
        optimizer, optax.masked(slower, lambda params: {n: n == BACKBONES for n in params})
    )


def _shard_axis(array: Array, replicas: int) -> int | None:
    """The first axis that divides among the replicas. An array with none is not sharded."""
    return next((axis for axis, size in enumerate(array.shape) if size % replicas == 0), None)


def sharded_layout(state: optax.OptState, replicas: int) -> Layout:
    """Gives each replica a shard of the optimiser's state, as in the first stage of ZeRO."""

    def spec(array: Array) -> PartitionSpec:
        axis = _shard_axis(array, replicas)
        return WHOLE if axis is None else PartitionSpec(*[None] * axis, DATA_AXIS)

    return jax.tree.map(spec, state)


def sharded_update(
    optimizer: optax.GradientTransformation,
    gradients: optax.Updates,
    state: optax.OptState,
    params: optax.Params,
) -> tuple[optax.Updates, optax.OptState]:
    """Updates this replica's shard with an elementwise optimiser, and gathers the updates."""
    replicas = jax.lax.axis_size(DATA_AXIS)

    def own_slice(array: Array) -> Array:
        if (axis := _shard_axis(array, replicas)) is None:
            return array
        size = array.shape[axis] // replicas
        return jax.lax.dynamic_slice_in_dim(array, jax.lax.axis_index(DATA_AXIS) * size, size, axis)

    def whole(update: Array, like: Array) -> Array:
        axis = _shard_axis(like, replicas)
        return (
            update if axis is None else jax.lax.all_gather(update, DATA_AXIS, axis=axis, tiled=True)
        )

    own_gradients, own_params = jax.tree.map(own_slice, (gradients, params))
    updates, state = optimizer.update(own_gradients, state, own_params)
    return jax.tree.map(whole, updates, params), state
