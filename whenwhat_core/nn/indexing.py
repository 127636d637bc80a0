"""Indexing whose gradient is a matrix product.

The gradient of `x[index]` is a scatter. A GPU adds that up in any order, or, when it is told to be
deterministic, sorts every number of it first.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array


# Without `jit`, JAX 0.10 refuses a NumPy index under `vmap`.
@functools.partial(jax.jit, static_argnums=2)
def take(x: Array, index: Array, precision: jax.lax.PrecisionLike = None) -> Array:
    """`x[index]`. The precision is that of its gradient."""
    return _take(x, index, precision)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _take(x: Array, index: Array, precision: jax.lax.PrecisionLike) -> Array:
    return x[index]


@_take.defjvp
def _take_jvp(
    precision: jax.lax.PrecisionLike, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    x, index = inputs
    chosen = jax.nn.one_hot(index, len(x), dtype=x.dtype)
    return _take(x, index, precision), jnp.tensordot(chosen, tangents[0], 1, precision=precision)
