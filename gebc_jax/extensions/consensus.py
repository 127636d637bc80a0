"""Choosing among a beam's captions by their expected overlap with the truth (minimum Bayes risk).

The likeliest caption is often a bland one. The beam, weighted by its probabilities, stands in for
the unknown truth, and the caption that shares most rare n-grams with it is chosen.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from gebc_jax.decoding import Beam, Decoded
from gebc_jax.inputs import END
from whenwhat_core.nn.masking import MASKED, PADDING

WORD_STATISTICS = "wording"  # the name under which runs store `WordStatistics` with their weights

LONGEST_NGRAM, LENGTH_SIGMA = 4, 6.0  # as in CIDEr-D
MARGIN = 12.0  # a caption whose score is this far below the best is no candidate
# Before and after must differ if they are the same in less than this share of training boundaries.
SELDOM = 0.05
# Penalties that exceed any overlap: for equal statuses, and for an empty place in a beam.
SAME_STATUSES, NO_CANDIDATE = 4.0, 16.0


def overlaps(words: Array, rarity: Array) -> Array:
    """[K, N] -> [K, K], from 0 to 1. CIDEr-D, but an n-gram weighs as much as its rarest word."""
    weight, real = rarity[words], words > END
    same = words[:, None, :, None] == words[None, :, None, :]  # [K, K, N, N]
    lengths, cosines = real.sum(-1), []
    for _ in range(min(LONGEST_NGRAM, words.shape[-1])):
        products = (same.sum(-1) * jnp.where(real, weight**2, 0)[:, None]).sum(-1)
        norms = jnp.sqrt(jnp.diagonal(products)).clip(1e-6)
        cosines.append(products / norms / norms[:, None])
        # An n-gram and the next one make the (n + 1)-gram.
        same, real = same[..., :-1, :-1] & same[..., 1:, 1:], real[:, :-1] & real[:, 1:]
        weight = jnp.maximum(weight[:, :-1], weight[:, 1:])
    penalty = jnp.exp(-((lengths[:, None] - lengths) ** 2) / (2 * LENGTH_SIGMA**2))
    return penalty * sum(cosines) / LONGEST_NGRAM


class WordStatistics(NamedTuple):
    """What consensus decoding needs to know about the training captions."""

    rarity: Array  # [3, U] each word's inverse document frequency in each field
    must_differ: Array  # whether before and after are hardly ever the same

    @staticmethod
    def of(captions: np.ndarray, vocabulary_size: int) -> "WordStatistics":
        """Counts the word ids [boundaries, 3, N] of the training captions."""
        ordered = np.sort(captions)
        distinct = np.where(np.diff(ordered, prepend=-1) > 0, ordered, PADDING)
        uses = [
            np.bincount(each.ravel(), None, vocabulary_size) for each in distinct.swapaxes(0, 1)
        ]
        rarity = np.log((len(captions) + 1) / np.clip(uses, 1, len(captions)))
        same = (captions[:, 1] == captions[:, 2]).all(-1).mean()
        return WordStatistics(rarity.astype(np.float32), np.array(same < SELDOM, np.float32))


def choose(found: Beam, fields: Array, statistics: WordStatistics) -> Decoded:
    """One of the candidates for each of the `fields` [B, C].

    A window with all three fields gets the best pair of statuses, which differ if they must.
    """
    words = found.captions.words
    overlap = jax.vmap(jax.vmap(overlaps))(words, jnp.asarray(statistics.rarity)[fields])
    gains = (overlap * jax.nn.softmax(found.scores)[:, :, None]).sum(-1)
    gains += jnp.where(found.scores > MASKED / 2, 0, -NO_CANDIDATE)
    best = gains.argmax(-1)
    if fields.shape[1] == 3:
        same = (words[:, 1, :, None] == words[:, 2, None]).all(-1)
        penalty = SAME_STATUSES * same * statistics.must_differ
        pairs = gains[:, 1, :, None] + gains[:, 2, None] - penalty
        before, after = jnp.divmod(pairs.reshape(len(pairs), -1).argmax(-1), gains.shape[-1])
        best = jnp.stack([best[:, 0], before, after], -1)
    return found.take(best)
