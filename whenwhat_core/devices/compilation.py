"""Compiling for the device, and explaining a program that does not fit in its memory."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from whenwhat_core.cpu.compiler import jit_for_cpu
from whenwhat_core.errors import InputError


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiled(function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` for a top-level function, with the speed-ups for a CPU if it runs on one."""
    return jit_for_cpu(function, **options) if on_cpu() else jax.jit(function, **options)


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
