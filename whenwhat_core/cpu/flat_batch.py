"""Applying a position-wise layer to one matrix of all positions, under `vmap` too.

With several batch axes, XLA on a CPU transposes a whole activation for each weight's gradient.
A reshape cannot merge the axis that `vmap` adds, so this is a primitive whose batching rule does.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike

_PRIMITIVE = jax.extend.core.Primitive("on_flat_batch")


def on_flat_batch(
    function: Callable[..., Array], x: Array, *weights: ArrayLike, width: int
) -> Array:
    """`function(x [N, D], *weights) -> [N, width]`, for x [..., D]."""
    return _PRIMITIVE.bind(x, *weights, function=function, width=width)


def _apply(x: Array, *weights: Array, function: Callable[..., Array], width: int) -> Array:
    return function(x.reshape(-1, x.shape[-1]), *weights).reshape(*x.shape[:-1], width)


def _batched(_: Any, arrays: list[Array], axes: list[Any], **options: Any) -> tuple[Array, Any]:
    if any(axis is not None for axis in axes[1:]):
        return jax.vmap(lambda *each: _apply(*each, **options), tuple(axes))(*arrays), 0
    if axes[0] is None:
        return _apply(*arrays, **options), None
    return _apply(jnp.moveaxis(arrays[0], axes[0], 0), *arrays[1:], **options), 0


def _jvp(arrays: list[Array], tangents: list[Any], **options: Any) -> tuple[Array, Array]:
    changing = [n for n, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def apply(*given: Array) -> Array:
        replaced = dict(enumerate(arrays)) | dict(zip(changing, given, strict=True))
        return _apply(*replaced.values(), **options)

    return jax.jvp(apply, [arrays[n] for n in changing], [tangents[n] for n in changing])


_PRIMITIVE.def_impl(_apply)
_PRIMITIVE.def_abstract_eval(lambda x, *_, function, width: x.update(shape=(*x.shape[:-1], width)))
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_apply, multiple_results=False))
batching.fancy_primitive_batchers[_PRIMITIVE] = _batched
ad.primitive_jvps[_PRIMITIVE] = _jvp
