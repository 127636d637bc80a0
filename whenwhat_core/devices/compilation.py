"""Compiling with the options that suit the device, and keeping what was compiled."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import cache_folder

_CPU_OPTIONS: tuple[dict[str, Any], ...] = (
    # By default half of an AVX-512 register stays empty.
    {"xla_cpu_prefer_vector_width": 512},
    # By default the barriers of `stored` are removed before they have any effect.
    {"xla_disable_hlo_passes": "cse_barrier_expander"},
    # XLA's older way to emit kernels compiles sooner, and a whole step is no slower with it.
    {
        "xla_cpu_use_fusion_emitters": False,
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
    },
)


@functools.cache
def _cpu_options() -> dict[str, Any]:
    """Those groups that this version of XLA has."""
    known: dict[str, Any] = {}
    for group in _CPU_OPTIONS:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(stored, compiler_options=group).lower(0.0).compile()
            known |= group
    return known


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, for a function that is called from outside any other."""
    on_cpu = jax.default_backend() == "cpu"
    return jax.jit(function, compiler_options=_cpu_options() if on_cpu else None, **options)


def stored(x: jax.Array) -> jax.Array:
    """Has x, and its gradient, written out once on a CPU.

    There XLA repeats cheap arithmetic in each kernel that reads its result. Along the residual
    connections, every layer's kernels would repeat the work of all the layers after it.
    """
    return jax.lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x


def use_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless JAX was already told where to."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def explaining_memory(settings: Sequence[str]) -> Iterator[None]:
    """Turns running out of memory into advice. `settings` are those that make the model smaller."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        cause = str(error).partition("\n")[0]
        if not (
            isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|ut of memory", cause)
        ):
            raise
        raise InputError(
            "Out of memory. Raise train.accumulation or set train.shard_optimizer=True, which "
            f"change no result; or lower train.batch_size, {', '.join(settings)}. ({cause[:200]})"
        ) from None
