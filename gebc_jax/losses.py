"""Eq. 7, and the next word's distribution from both streams."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from gebc_jax.model import GLOBAL, LOCAL
from gebc_jax.model_config import LossConfig
from whenwhat_core.nn.masking import PADDING


def loss(logits: Array, words: Array, config: LossConfig) -> dict[str, Array]:
    """logits [2, ..., N, U] and the true words [..., N] -> sums over all words."""
    chex.assert_shape(logits, (2, *words.shape, None))
    # Cross-entropy with label smoothing: logsumexp, less the logits' mean under the target.
    is_target = words[..., None] == jnp.arange(logits.shape[-1])
    target = jnp.where(is_target, logits, 0).sum(-1)
    smoothed = (1 - config.label_smoothing) * target + config.label_smoothing * logits.mean(-1)
    per_word = jnp.where(words != PADDING, jax.nn.logsumexp(logits, -1) - smoothed, 0)
    local, global_ = per_word[LOCAL].sum(), per_word[GLOBAL].sum()
    total = config.local_weight * local + config.global_weight * global_
    return {"loss": total, "local": local, "global": global_}


def next_word(logits: Array, config: LossConfig) -> Array:
    """[2, ..., U] -> probabilities [..., U], with each stream weighted as in the loss."""
    probabilities = jax.nn.softmax(logits)
    mixed = (
        config.local_weight * probabilities[LOCAL] + config.global_weight * probabilities[GLOBAL]
    )
    return mixed / (config.local_weight + config.global_weight)
