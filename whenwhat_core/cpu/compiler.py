"""Compiling a function for a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from whenwhat_core.cpu.layers import fast_layers

Options = dict[str, int | bool | str]

_ALWAYS: Options = {
    # By default half of an AVX-512 register stays empty.
    "xla_cpu_prefer_vector_width": 512,
    # By default optimization barriers are removed before they have any effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
# XLA's older kernel emitters compile a model sooner, and it runs no slower. The newer ones win
# only where many kernels are equal.
_OLDER_EMITTERS: Options = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}


def _if_accepted(options: Options) -> Options:
    try:
        jax.jit(jax.lax.optimization_barrier, compiler_options=options).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:  # this version of XLA lacks one of them
        return {}
    return options


@functools.cache
def _options(repetitive: bool) -> Options:
    if not repetitive:
        return _options(True) | _if_accepted(_OLDER_EMITTERS)
    return {name: value for name, value in _ALWAYS.items() if _if_accepted({name: value})}


def jit_for_cpu(
    function: Callable[..., Any], *, repetitive: bool = False, **options: Any
) -> jax.stages.Wrapped:
    """`jax.jit` with the fast layers. A `repetitive` function does the same to many arrays."""

    def with_fast_layers(*arguments: Any) -> Any:
        with fast_layers():
            return function(*arguments)

    return jax.jit(with_fast_layers, compiler_options=_options(repetitive), **options)
