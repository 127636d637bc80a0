"""Padding: its word id, and reductions that ignore it. A mask is True at the real entries."""

import jax
import jax.numpy as jnp
from jax import Array

# The word ids that every vocabulary reserves.
PADDING, UNKNOWN = 0, 1
# The logit of a masked entry. It is finite, so that a fully masked softmax gives no NaN.
MASKED = -1e9


def masked_softmax(logits: Array, mask: Array, axis: int = -1) -> Array:
    """The softmax over the real entries, in float32."""
    return jax.nn.softmax(jnp.where(mask, logits.astype(jnp.float32), MASKED), axis)


def masked_mean(x: Array, mask: Array) -> Array:
    """[..., K, D] -> [..., D]. The mean of no entries is zero."""
    total = jnp.where(mask[..., None], x, 0).sum(-2, dtype=jnp.float32)
    return (total / jnp.maximum(mask.sum(-1, keepdims=True), 1)).astype(x.dtype)


def masked_average(values: Array, mask: Array) -> Array:
    """[..., K] -> [...], for scalars such as losses."""
    return jnp.where(mask, values, 0).sum(-1) / jnp.maximum(mask.sum(-1), 1)
