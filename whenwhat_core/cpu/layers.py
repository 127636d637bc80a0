"""Faster forms of the shared layers for XLA's CPU compiler, swapped in while a function is traced.

They compute the same values from the same weights. The models do not know about them: Linen's
method interceptors replace the layers' calls inside `fast_layers()`, and nowhere else.
docs/speed.md has what each of them gains.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir

from whenwhat_core.cpu.int8 import int8_affine
from whenwhat_core.nn.layers import DotProductAttention, KeyValues, Residual
from whenwhat_core.nn.masking import MASKED

Original = Callable[..., Array]


# XLA uses a CPU's bfloat16 instructions only for a product whose result is float32.
# Asking for a higher precision changes no value here, but makes a single query's products slow.
_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32, precision="default")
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
    """x @ kernel + bias, with all the leading axes of x merged into one."""
    narrows = kernel.shape[1] <= min(_NARROW, kernel.shape[0] // 2)
    product = (_narrowing_product if narrows else _product)(
        x.reshape(-1, x.shape[-1]), kernel.astype(x.dtype)
    )
    result = product if bias is None else product + bias
    return result.astype(x.dtype).reshape(*x.shape[:-1], kernel.shape[1])


def _affine_batched(_: Any, arrays: list[Array], axes: list[Any]) -> tuple[Array, Any]:
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(_affine, tuple(axes))(*arrays), 0
    if axes[0] is None:
        return _affine(*arrays), None
    return _affine(jnp.moveaxis(arrays[0], axes[0], 0), *arrays[1:]), 0


def _affine_jvp(arrays: list[Array], tangents: list[Any]) -> tuple[Array, Array]:
    changing = [n for n, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def apply(*given: Array) -> Array:
        replaced = dict(enumerate(arrays)) | dict(zip(changing, given, strict=True))
        return _affine(*replaced.values())

    return jax.jvp(apply, [arrays[n] for n in changing], [tangents[n] for n in changing])


# With several batch axes, XLA transposes a whole activation for each weight's gradient. A reshape
# cannot merge the axis that `vmap` adds, so `_affine` is a primitive whose batching rule does.
_AFFINE = jax.extend.core.Primitive("flat_affine")
_AFFINE.def_impl(_affine)
_AFFINE.def_abstract_eval(lambda x, kernel, *_: x.update(shape=(*x.shape[:-1], kernel.shape[1])))
mlir.register_lowering(_AFFINE, mlir.lower_fun(_affine, multiple_results=False))
batching.fancy_primitive_batchers[_AFFINE] = _affine_batched
ad.primitive_jvps[_AFFINE] = _affine_jvp


def _dense(layer: nn.Dense, _: Original, x: Array) -> Array:
    if layer.get_variable("params", "kernel").dtype == jnp.int8:
        return int8_affine(x, layer.variables["params"])
    x = x.astype(layer.dtype or jnp.result_type(x, layer.param_dtype))
    names = ["kernel", "bias"] if layer.use_bias else ["kernel"]
    return _AFFINE.bind(x, *(layer.get_variable("params", name) for name in names))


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
