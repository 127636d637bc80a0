"""Running one per-replica function on every device. One device is a mesh of one."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from whenwhat_core.files import cache_folder

T = TypeVar("T")
DATA_AXIS = "data"


def use_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless JAX was already told where to."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def one_ahead(work: Iterable[T]) -> Iterator[T]:
    """Yields each item only once the next has been started, so that the devices never wait."""
    pending: list[T] = []
    for item in work:
        yield from pending
        pending = [item]
    yield from pending


class Replicas:
    """The devices, as replicas that each hold all weights and a share of the batch."""

    def __init__(self, parallelism: str = "shard_map", devices: list[Any] | None = None) -> None:
        devices = devices or jax.devices()
        self.count = len(devices)
        self.parallelism = parallelism
        # Linen's embedding look-up does not work with Explicit axes.
        self.mesh = jax.sharding.Mesh(devices, (DATA_AXIS,), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec(DATA_AXIS))

    def padded_size(self, examples: int, parts: int = 1) -> int:
        """The smallest batch with room for `examples` that gives each replica equal `parts`."""
        return math.ceil(examples / (self.count * parts)) * self.count * parts

    def put(self, batch: Any) -> Any:
        """Sends a batch [B, ...] to the devices, as [replicas, B / replicas, ...]."""
        shares = jax.tree.map(
            lambda x: x.reshape(self.count, len(x) // self.count, *x.shape[1:]), batch
        )
        return jax.device_put(shares, self.split)

    def map(
        self, function: Callable[[Any, Any], Any], *, updates_state: bool
    ) -> Callable[[Any, Any], Any]:
        """Compiles `function(shared, share_of_batch)`, to be called with what `put` returns.

        With `updates_state`, `shared` is donated and the result must be equal on all replicas.
        Without, each replica's result comes back along a new first axis.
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
            in_specs=(self.replicated.spec, self.split.spec),
            out_specs=(self.replicated if updates_state else self.split).spec,
            check_vma=False,
        )
        return jax.jit(mapped, donate_argnums=donated)
