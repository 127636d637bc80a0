"""Compiling for the device, and explaining a program that does not fit in its memory."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from whenwhat_core.cpu.compiler import jit_for_cpu
from whenwhat_core.errors import InputError
from whenwhat_core.nn.precision import in_true_float32

# These forbid atomic sums, and choosing kernels by timing them. Products go to cuBLAS, which
# chooses its kernels without timing, where XLA's own kernels for products rely on it.
_DETERMINISTIC_GPU = {"xla_gpu_deterministic_ops": True, "xla_gpu_enable_triton_gemm": False}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiled(
    function: Callable[..., Any], *, deterministic: bool = True, **options: Any
) -> jax.stages.Wrapped:
    """`jax.jit` for a top-level function, with what suits the device that it runs on."""
    if on_cpu():
        return jit_for_cpu(function, **options)
    if deterministic and jax.default_backend() == "gpu":
        options["compiler_options"] = _DETERMINISTIC_GPU
    return jax.jit(in_true_float32(function), **options)


def compile_in_background(program: jax.stages.Lowered) -> Future[jax.stages.Compiled]:
    """Compiles in a thread. A later call with the same shapes finds the program ready."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(program.compile)
    pool.shutdown(wait=False)
    return future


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
            "Out of memory. Raise train.accumulation, or set train.shard_optimizer=True or "
            "train.resident_share=0, which change no result; or lower train.batch_size, "
            f"{', '.join(settings)}. ({cause[:200]})"
        ) from None
