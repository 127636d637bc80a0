"""Choosing among a beam's captions by their expected overlap with the truth (minimum Bayes risk).

The likeliest caption is often a bland one. The beam, weighted by its probabilities, stands in for
the unknown truth, and the caption that shares most rare n-grams with it is chosen.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from chex import Array

from gebc_jax.decoding import Candidates, Decoded
from gebc_jax.inputs import END
from whenwhat_core.nn.masking import MASKED, PADDING

WORDING = "wording"  # its collection in a run's weights

LONGEST_NGRAM, LENGTH_SIGMA = 4, 6.0  # as in CIDEr-D
MARGIN = 12.0  # a caption whose score is this far below the best is no candidate
SELDOM = 0.05
# Penalties beyond any overlap: for the same words on both sides, and for an empty place in a beam.
THE_SAME, NO_CANDIDATE = 4.0, 16.0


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


class Wording(NamedTuple):
    """What the training captions say about their words."""

    rarity: Array  # [3, U] each word's inverse document frequency in each field
    must_differ: Array  # whether before and after are hardly ever the same

    @staticmethod
    def of(captions: np.ndarray, vocabulary_size: int) -> "Wording":
        """From the ids [boundaries, 3, N]."""
        ordered = np.sort(captions)
        distinct = np.where(np.diff(ordered, prepend=-1) > 0, ordered, PADDING)
        uses = [
            np.bincount(each.ravel(), None, vocabulary_size) for each in distinct.swapaxes(0, 1)
        ]
        rarity = np.log((len(captions) + 1) / np.clip(uses, 1, len(captions)))
        same = (captions[:, 1] == captions[:, 2]).all(-1).mean()
        return Wording(rarity.astype(np.float32), np.array(same < SELDOM, np.float32))


def choose(found: Candidates, fields: Array, wording: Wording) -> Decoded:
    """One of the candidates for each of the `fields` [B, C].

    A window that has all three fields gets the best pair of statuses that the wording allows.
    """
    words = found.captions.words
    overlap = jax.vmap(jax.vmap(overlaps))(words, jnp.asarray(wording.rarity)[fields])
    gains = (overlap * jax.nn.softmax(found.scores)[:, :, None]).sum(-1)
    gains += jnp.where(found.scores > MASKED / 2, 0, -NO_CANDIDATE)
    best = gains.argmax(-1)
    if fields.shape[1] == 3:
        same = (words[:, 1, :, None] == words[:, 2, None]).all(-1)
        pairs = gains[:, 1, :, None] + gains[:, 2, None] - THE_SAME * same * wording.must_differ
        before, after = jnp.divmod(pairs.reshape(len(pairs), -1).argmax(-1), gains.shape[-1])
        best = jnp.stack([best[:, 0], before, after], -1)
    return found.take(best)
