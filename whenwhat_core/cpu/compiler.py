"""Compiling a function for a CPU."""

from collections.abc import Callable
from typing import Any

import jax

from whenwhat_core.cpu.layers import fast_layers

_OPTIONS: dict[str, int | bool | str] = {
    # By default half of an AVX-512 register stays empty.
    "xla_cpu_prefer_vector_width": 512,
    # By default optimization barriers are removed before they have any effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


def jit_for_cpu(function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
    """`jax.jit` with the fast layers, and XLA's options for a CPU."""

    def with_fast_layers(*arguments: Any) -> Any:
        with fast_layers():
            return function(*arguments)

    return jax.jit(with_fast_layers, compiler_options=_OPTIONS, **options)


class SplitStep:
    """A training step as two programs, which a CPU compiles sooner and runs faster than one.

    The update does not depend on the batch's shape, so it is compiled only once.
    """

    def __init__(self, gradients: Callable[..., Any], update: Callable[..., Any]) -> None:
        self._gradients = jit_for_cpu(gradients)
        self._update = jax.jit(update, compiler_options=_OPTIONS, donate_argnums=0)

    def trace(self, *inputs: Any) -> jax.stages.Traced:
        """The program that depends on the batch's shape."""
        return self._gradients.trace(*inputs)

    def __call__(self, state: Any, *inputs: Any) -> Any:
        return self._update(state, self._gradients(state, *inputs))
