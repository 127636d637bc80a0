"""Compiling a function for a GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from whenwhat_core.nn.indexing import take
from whenwhat_core.nn.layers import DotProductAttention, KeyValues

# No atomic sums, and no choice of kernels by timing them. Products go to cuBLAS, which chooses well
# without timing, where XLA's own kernels for them do not.
_DETERMINISTIC = {"xla_gpu_deterministic_ops": True, "xla_gpu_enable_triton_gemm": False}
# With fewer queries there is too little to fuse.
FEWEST_FUSED_QUERIES = 16


class GpuOptions(NamedTuple):
    deterministic: bool = True
    fused_attention: bool = False
    bfloat16: bool = False  # whether the model's products are


def fitted_to_cudnn(
    attend: Callable[[Array, KeyValues, Array], Array],
    queries: Array,
    memory: KeyValues,
    mask: Array,
) -> Array:
    """Calls `attend` with what cuDNN needs: even lengths, a whole mask and no empty row in it."""

    def even(x: Array, axis: int = -2) -> Array:
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, x.shape[axis] % 2)
        return jnp.pad(x, widths)

    heads, count = queries.shape[-3:-1]
    mask = jnp.broadcast_to(mask, (*mask.shape[:-3], heads, count, mask.shape[-1]))
    mask = even(mask)
    mask = even(mask | ~mask.any(-1, keepdims=True), -1)
    return attend(even(queries), jax.tree.map(even, memory), mask)[..., :count, :]


def _fused(original: Callable[..., Array], queries: Array, memory: KeyValues, mask: Array) -> Array:
    count, width = queries.shape[-2:]
    supported = queries.dtype == jnp.bfloat16 and width % 8 == 0 and width <= 128
    if not supported or count < FEWEST_FUSED_QUERIES:
        return original(queries, memory, mask)
    cudnn = functools.partial(original, implementation="cudnn")
    return fitted_to_cudnn(cudnn, queries, memory, mask)


def _intercept(
    gpu: GpuOptions, original: Callable[..., Array], args: Any, kwargs: Any, context: Any
) -> Array:
    layer: Any = context.module if context.method_name == "__call__" else None
    if gpu.fused_attention and type(layer) is DotProductAttention:
        return _fused(original, *args)
    if gpu.deterministic and type(layer) is nn.Embed:
        precision = jax.lax.DotAlgorithmPreset.BF16_BF16_F32 if gpu.bfloat16 else None
        return take(layer.embedding.astype(layer.dtype or layer.param_dtype), args[0], precision)
    return original(*args, **kwargs)


def jit_for_gpu(
    function: Callable[..., Any], gpu: GpuOptions, **options: Any
) -> jax.stages.Wrapped:
    def traced(*arguments: Any) -> Any:
        with nn.intercept_methods(functools.partial(_intercept, gpu)):
            return function(*arguments)

    compiler_options: Any = _DETERMINISTIC if gpu.deterministic else None
    return jax.jit(traced, compiler_options=compiler_options, **options)
