"""An optimiser whose state is sharded among the replicas (ZeRO's first stage)."""

import jax
import optax
from jax import Array
from jax.sharding import PartitionSpec

from whenwhat_core.devices.mesh import DATA_AXIS, WHOLE, Layout


def _axis(array: Array, replicas: int) -> int | None:
    """The first axis that divides among the replicas. An array with none is not sharded."""
    return next((axis for axis, size in enumerate(array.shape) if size % replicas == 0), None)


def sharded_layout(state: optax.OptState, replicas: int) -> Layout:
    def spec(array: Array) -> PartitionSpec:
        axis = _axis(array, replicas)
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
        if (axis := _axis(array, replicas)) is None:
            return array
        size = array.shape[axis] // replicas
        return jax.lax.dynamic_slice_in_dim(array, jax.lax.axis_index(DATA_AXIS) * size, size, axis)

    def whole(update: Array, like: Array) -> Array:
        axis = _axis(like, replicas)
        return (
            update if axis is None else jax.lax.all_gather(update, DATA_AXIS, axis=axis, tiled=True)
        )

    own_gradients, own_params = jax.tree.map(own_slice, (gradients, params))
    updates, state = optimizer.update(own_gradients, state, own_params)
    return jax.tree.map(whole, updates, params), state
