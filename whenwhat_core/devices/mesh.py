"""Running one per-replica function on every device. One device is a mesh of one."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import chex
import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from whenwhat_core.config import TrainConfig
from whenwhat_core.cpu.compiler import SplitStep
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError

DATA_AXIS = "data"
WHOLE = PartitionSpec()  # an array that is whole on every replica
_SPLIT = PartitionSpec(DATA_AXIS)
_CPU_MEMORY = 2**30  # what a CPU device is taken to have, since it reports nothing

# A PartitionSpec for a whole pytree, or one for each of its parts.
type Layout = chex.ArrayTree


class Replicas:
    """The devices, as replicas that each hold all weights and a share of the batch."""

    def __init__(
        self,
        parallelism: Literal["shard_map", "pmap"] = "shard_map",
        devices: list[jax.Device] | None = None,
        *,
        deterministic: bool = True,
    ) -> None:
        # Sorted by host, so that each host's share of a batch is one block.
        devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self.count = len(devices)
        self.parallelism, self._deterministic = parallelism, deterministic
        self._own = [n for n, d in enumerate(devices) if d.process_index == jax.process_index()]
        if parallelism == "pmap" and len(self._own) < self.count:
            raise InputError("Many hosts need train.parallelism=shard_map.")
        # Linen's embedding look-up does not work with Explicit axes.
        self.mesh = jax.sharding.Mesh(devices, (DATA_AXIS,), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(self.mesh, WHOLE)
        self.split = NamedSharding(self.mesh, _SPLIT)

    @classmethod
    def for_config(cls, config: TrainConfig) -> Self:
        return cls(config.parallelism, deterministic=config.deterministic)

    @property
    def memory(self) -> int:
        """The bytes that a device has for arrays."""
        statistics = self.mesh.local_devices[0].memory_stats()
        return statistics["bytes_limit"] if statistics else _CPU_MEMORY

    def padded_size(self, examples: int, parts: int = 1) -> int:
        """The smallest batch with room for `examples` that gives each replica equal `parts`."""
        return math.ceil(examples / (self.count * parts)) * self.count * parts

    def share(self, size: int) -> slice:
        """The examples that this host reads, of a batch of that size."""
        each = size // self.count
        return slice(self._own[0] * each, (self._own[-1] + 1) * each)

    def put[Batch](self, share: Batch) -> Batch:
        """Sends this host's share of a batch to its devices: -> [replicas, B / replicas, ...]."""
        own = len(self._own)
        share = jax.tree.map(lambda x: x.reshape(own, len(x) // own, *x.shape[1:]), share)
        return jax.make_array_from_process_local_data(self.split, share)

    def place[Shared](self, tree: Shared, layout: Layout = WHOLE) -> Shared:
        """Sends arrays that every host has to the devices, unless they are there already."""

        def place(spec: PartitionSpec, array: np.ndarray | jax.Array) -> jax.Array:
            sharding = NamedSharding(self.mesh, spec)
            if isinstance(array, jax.Array) and array.sharding == sharding:
                return array
            array = np.asarray(array)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(place, jax.tree.broadcast(layout, tree), tree)

    def describe[Shared](self, tree: Shared, layout: Layout = WHOLE) -> Shared:
        """The shapes, types and shardings of what `place` returns."""

        def describe(spec: PartitionSpec, x: np.ndarray) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(self.mesh, spec))

        return jax.tree.map(describe, jax.tree.broadcast(layout, tree), tree)

    def describe_share[Batch](self, share: Batch) -> Batch:
        """The shapes, types and shardings of what `put` returns."""

        def describe(x: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (self.count, len(x) // len(self._own), *x.shape[1:])
            dtype = jax.dtypes.canonicalize_dtype(x.dtype)
            return jax.ShapeDtypeStruct(shape, dtype, sharding=self.split)

        return jax.tree.map(describe, share)

    def map[Shared, Batch, Result](
        self, function: Callable[[Shared, Batch], Result]
    ) -> jax.stages.Wrapped:
        """Compiles `function(shared, share_of_batch)`, to be called with what `put` returns.

        Every host gets each replica's result, along a new first axis.
        """
        if self.parallelism == "pmap":
            return self._compiled(self._pmap(function, (None, 0), 0))

        def with_replica_axis(shared: Shared, batch: Batch) -> Result:
            return jax.tree.map(lambda x: x[None], function(shared, batch))

        mapped = self._shard_map(_on_share(with_replica_axis), (WHOLE, _SPLIT), _SPLIT)
        if len(self._own) == self.count:
            return self._compiled(mapped)
        return self._compiled(mapped, out_shardings=self.replicated)

    def map_step[Shared, Result](
        self, step: Callable[..., tuple[Shared, Result]], layout: Layout = WHOLE
    ) -> jax.stages.Wrapped:
        """Compiles `step(state, share_of_batch, *constants) -> (state, result)`.

        The state is donated. The new state and the result must be equal on all replicas.
        """

        def mapped(state: Shared, batch: Any, *constants: Any) -> tuple[Shared, Result]:
            if self.parallelism == "pmap":
                function = self._pmap(step, (None, 0, *[None] * len(constants)), None)
            else:
                inputs = (layout, _SPLIT, *[WHOLE] * len(constants))
                function = self._shard_map(_on_share(step), inputs, (layout, WHOLE))
            return function(state, batch, *constants)

        return self._compiled(mapped, donate_argnums=0)

    def map_split_step(
        self, gradients: Callable[..., Any], update: Callable[..., Any], layout: Layout
    ) -> SplitStep:
        """Compiles `update(state, gradients(state, share_of_batch, constants))` for a CPU."""
        return SplitStep(
            self._shard_map(_on_share(gradients), (layout, _SPLIT, WHOLE), WHOLE),
            self._shard_map(update, (layout, WHOLE), (layout, WHOLE)),
        )

    def _compiled(self, function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
        return compiled(function, deterministic=self._deterministic, **options)

    def _pmap[Result](
        self, function: Callable[..., Result], inputs: Any, outputs: Any
    ) -> Callable[..., Result]:
        devices = list(self.mesh.devices)
        return jax.pmap(function, DATA_AXIS, in_axes=inputs, out_axes=outputs, devices=devices)

    def _shard_map[Result](
        self, function: Callable[..., Result], inputs: Layout, outputs: Layout
    ) -> Callable[..., Result]:
        # With `check_vma`, gradients would be summed over the replicas implicitly. Without, the
        # function sums them itself, as it must under pmap.
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )


def _on_share[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Drops the replica axis that `put` adds, which `shard_map` leaves at size 1."""
    return lambda shared, batch, *rest: function(shared, jax.tree.map(lambda x: x[0], batch), *rest)
