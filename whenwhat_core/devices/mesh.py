"""Running one per-replica function on every device. One device is a mesh of one."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError

DATA_AXIS = "data"
WHOLE = PartitionSpec()  # on every replica


class Replicas:
    """The devices, as replicas that each hold all weights and a share of the batch."""

    def __init__(self, parallelism: str = "shard_map", devices: list[Any] | None = None) -> None:
        # By host, so that each host's share of a batch is one block.
        devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self.count = len(devices)
        self.parallelism = parallelism
        self._own = [n for n, d in enumerate(devices) if d.process_index == jax.process_index()]
        if parallelism == "pmap" and len(self._own) < self.count:
            raise InputError("Many hosts need train.parallelism=shard_map.")
        # Linen's embedding look-up does not work with Explicit axes.
        self.mesh = jax.sharding.Mesh(devices, (DATA_AXIS,), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec(DATA_AXIS))

    def padded_size(self, examples: int, parts: int = 1) -> int:
        """The smallest batch with room for `examples` that gives each replica equal `parts`."""
        return math.ceil(examples / (self.count * parts)) * self.count * parts

    def share(self, size: int) -> slice:
        """The examples that this host reads, of a batch of that size."""
        each = size // self.count
        return slice(self._own[0] * each, (self._own[-1] + 1) * each)

    def put(self, share: Any) -> Any:
        """Sends this host's share of a batch to its devices: -> [replicas, B / replicas, ...]."""
        own = len(self._own)
        share = jax.tree.map(lambda x: x.reshape(own, len(x) // own, *x.shape[1:]), share)
        return jax.make_array_from_process_local_data(self.split, share)

    def place(self, tree: Any, layout: Any = WHOLE) -> Any:
        """Sends arrays that every host has to the devices. `layout` is as in `map`."""

        def place(spec: PartitionSpec, array: Any) -> jax.Array:
            array, sharding = np.asarray(array), NamedSharding(self.mesh, spec)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(place, jax.tree.broadcast(layout, tree), tree)

    def map(
        self, function: Callable[[Any, Any], Any], *, updates_state: bool, layout: Any = WHOLE
    ) -> Callable[[Any, Any], Any]:
        """Compiles `function(shared, share_of_batch)`, to be called with what `put` returns.

        With `updates_state`, `shared` is donated, and the result is its successor and something
        that is equal on all replicas. Without, every host gets each replica's result along a new
        first axis. `layout` says which parts of `shared` are sliced among the replicas.
        """
        donated = (0,) if updates_state else ()
        if self.parallelism == "pmap":
            return jax.pmap(
                function,
                DATA_AXIS,
                in_axes=(None, 0),
                out_axes=None if updates_state else 0,
                devices=list(self.mesh.devices),
                donate_argnums=donated,
            )

        def on_replica(shared: Any, batch: Any) -> Any:
            result = function(shared, jax.tree.map(lambda x: x[0], batch))
            return result if updates_state else jax.tree.map(lambda x: x[None], result)

        # With `check_vma`, gradients would be summed over the replicas implicitly. Without, the
        # function sums them itself, as it must under pmap.
        mapped = jax.shard_map(
            on_replica,
            mesh=self.mesh,
            in_specs=(layout, self.split.spec),
            out_specs=(layout, WHOLE) if updates_state else self.split.spec,
            check_vma=False,
        )
        if updates_state or len(self._own) == self.count:
            return compiled(mapped, donate_argnums=donated)
        return compiled(mapped, out_shardings=self.replicated)
