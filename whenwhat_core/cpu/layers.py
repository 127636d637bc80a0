"""Faster forms of the shared layers for XLA's CPU compiler, swapped in while a function is traced.

They compute the same values from the same weights. The models do not know about them: Linen's
method interceptors replace the layers' calls inside `fast_layers()`, and nowhere else.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from whenwhat_core.cpu.flat_batch import on_flat_batch
from whenwhat_core.nn.layers import DotProductAttention, KeyValues, Residual
from whenwhat_core.nn.masking import MASKED

Original = Callable[..., Array]


def _weights(layer: nn.Module, *names: str) -> list[Array]:
    return [layer.get_variable("params", n) for n in names if layer.has_variable("params", n)]


# XLA uses a CPU's bfloat16 instructions only for a product whose result is float32.
_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


_product = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)
# Up to this width, a narrowing layer's output is cheap to transpose.
_NARROW = 256


@jax.custom_vjp
def _narrowing_product(x: Array, kernel: Array) -> Array:
    return _product(x, kernel)


def _narrowing_gradients(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """XLA takes x.T @ gradient at half the speed of (gradient.T @ x).T, which barriers keep."""
    (x, kernel), barrier = inputs, jax.lax.optimization_barrier
    gradient = gradient.astype(x.dtype)
    of_kernel = barrier(_product(barrier(gradient.T), x)).T
    return _product(gradient, kernel.T).astype(x.dtype), of_kernel.astype(x.dtype)


_narrowing_product.defvjp(lambda *inputs: (_product(*inputs), inputs), _narrowing_gradients)


@jax.jit
def _affine(x: Array, kernel: Array, bias: Array | None = None) -> Array:
    narrows = kernel.shape[1] <= min(_NARROW, kernel.shape[0] // 2)
    product = (_narrowing_product if narrows else _product)(x, kernel.astype(x.dtype))
    return (product if bias is None else product + bias).astype(x.dtype)


def _dense(layer: nn.Dense, _: Original, x: Array) -> Array:
    x = x.astype(layer.dtype or jnp.result_type(x, layer.param_dtype))
    return on_flat_batch(_affine, x, *_weights(layer, "kernel", "bias"), width=layer.features)


def _convolution(layer: nn.Conv, original: Original, x: Array) -> Array:
    """`BlockConfig.convolution` as a matrix product, whose gradient is much faster."""
    if x.ndim != 3 or not isinstance(layer.padding, list | tuple):
        return original(x)
    kernel, *bias = _weights(layer, "kernel", "bias")
    padded = jnp.pad(x.astype(layer.dtype), [(0, 0), *layer.padding, (0, 0)])
    offsets = (n * layer.kernel_dilation for n in range(len(kernel)))
    patches = jnp.concatenate([padded[:, n : n + x.shape[1]] for n in offsets], -1)
    matrix = kernel.reshape(-1, layer.features)
    return on_flat_batch(_affine, patches, matrix, *bias, width=layer.features)


def _standardize_with_scale(x: Array, epsilon: float) -> tuple[Array, Array]:
    x -= x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)
    return x * scale, scale


@jax.custom_jvp
def _standardize(x: Array, epsilon: float) -> Array:
    return _standardize_with_scale(x, epsilon)[0]


@_standardize.defjvp
def _standardize_jvp(
    inputs: tuple[Array, float], tangents: tuple[Array, Any]
) -> tuple[Array, Array]:
    """The closed form, which needs only the output and two sums."""
    (y, scale), tangent = _standardize_with_scale(*inputs), tangents[0]
    along = tangent.mean(-1, keepdims=True) + y * (y * tangent).mean(-1, keepdims=True)
    return y, scale * (tangent - along)


@jax.jit
def _normalize(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return _standardize(x.astype(jnp.float32), epsilon) * scale + bias


def _layer_norm(layer: nn.LayerNorm, original: Original, x: Array) -> Array:
    if len(weights := _weights(layer, "scale", "bias")) < 2:
        return original(x)
    x = x.astype(jnp.float32)
    normalized = on_flat_batch(_normalize, x, *weights, layer.epsilon, width=x.shape[-1])
    return normalized.astype(layer.dtype or jnp.float32)


def _attention(_: nn.Module, __: Original, queries: Array, memory: KeyValues, mask: Array) -> Array:
    """Divides the weighted sum and not the weights, which saves passes over the [Q, K] table."""
    logits = _einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, memory.keys)
    logits = logits + jnp.where(mask, 0, MASKED)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    mixed = _einsum("...qk,...kd->...qd", weights.astype(queries.dtype), memory.values)
    return (mixed / weights.sum(-1, keepdims=True)).astype(queries.dtype)


def _materialized(_: nn.Module, original: Original, *inputs: Array) -> Array:
    """Makes XLA store the output, instead of recomputing it in every kernel that reads it.

    Along the residual stream, each layer would otherwise repeat the work of all the others.
    """
    return jax.lax.optimization_barrier(original(*inputs))


_REPLACEMENTS: dict[type, Callable[..., Array]] = {
    nn.Dense: _dense,
    nn.Conv: _convolution,
    nn.LayerNorm: _layer_norm,
    DotProductAttention: _attention,
    Residual: _materialized,
}


def _intercept(original: Original, args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    replacement = _REPLACEMENTS.get(type(layer)) if context.method_name == "__call__" else None
    if replacement is None or kwargs or layer.is_initializing():
        return original(*args, **kwargs)
    return replacement(layer, original, *args)


def fast_layers() -> contextlib.AbstractContextManager[None]:
    return nn.intercept_methods(_intercept)
