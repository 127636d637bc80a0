"""Compiling for the device, and explaining a program that does not fit in its memory."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from whenwhat_core.cpu.compiler import jit_for_cpu
from whenwhat_core.devices.gpu import GpuOptions, jit_for_gpu
from whenwhat_core.errors import InputError


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def in_true_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """By default a GPU multiplies float32 arrays in TF32, and a TPU in bfloat16.

    Products of bfloat16 arrays are not affected.
    """
    return jax.default_matmul_precision("float32")(function)


def compiled(
    function: Callable[..., Any], gpu: GpuOptions | None = None, **options: Any
) -> jax.stages.Wrapped:
    """`jax.jit` for a top-level function, with what suits the device that it runs on."""
    if on_cpu():
        return jit_for_cpu(function, **options)
    if jax.default_backend() == "gpu":
        return jit_for_gpu(in_true_float32(function), gpu or GpuOptions(), **options)
    return jax.jit(in_true_float32(function), **options)


def compile_in_background(program: jax.stages.Lowered) -> Future[jax.stages.Compiled]:
    """In a thread of its own. Calling the function with those shapes then finds it compiled."""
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
