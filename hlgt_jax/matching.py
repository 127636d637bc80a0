"""Cues from sentences and rows that share a pretrained space. Nothing here is learned.

The *match* is the cosine of a sentence and a row. The *novelty* at the edge between two rows is how
much the video changes there. All are standardised within the video, so they mean the same for any
backbone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.nn.masking import masked_average, masked_mean, masked_softmax

NOVELTY_ROWS = (1, 2, 4)  # on each side of an edge


class VideoStructure(NamedTuple):
    """What does not depend on a sentence. A unit row is mean + norm x direction."""

    mean: Array  # [V, F]
    norms: Array  # [V, T]
    directions: Array  # [V, T, F]
    novelty: Array  # [V, T + 1, 3] at each edge; 0 at the video's ends
    mask: Array  # [V, T]


class Cues(NamedTuple):
    """For each sentence, in its own video."""

    match: Array  # [S, T]
    feedback: Array  # [S, T, 2] each row's similarity to the rows that match best


def _norm(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


def standardize(values: Array, mask: Array) -> Array:
    """To mean 0 and variance 1 over the last axis. Padding and constant values give 0."""
    centred = jnp.where(mask, values - masked_average(values, mask)[..., None], 0)
    return centred * jax.lax.rsqrt(masked_average(centred**2, mask)[..., None] + 1e-8)


def _novelty(directions: Array, mask: Array, rows: int) -> Array:
    """[V, T + 1]: one less the cosine between the sums of `rows` rows before and after an edge."""
    edges = mask.shape[1] + 1
    padded = jnp.pad(directions, [(0, 0), (rows, rows), (0, 0)])
    sums = jnp.stack([padded[:, n : n + edges + rows] for n in range(rows)]).sum(0)
    sums /= _norm(sums)
    inner = jnp.pad(mask[:, 1:], [(0, 0), (1, 1)])
    return standardize(1 - (sums[:, :edges] * sums[:, rows:]).sum(-1), inner)


def video_structure(features: Array, mask: Array, dtype: DTypeLike) -> VideoStructure:
    rows = features.astype(jnp.float32)
    rows /= _norm(rows)
    mean = masked_mean(rows, mask)
    centred = jnp.where(mask[..., None], rows - mean[:, None], 0)
    # In a still video only rounding is left, which must not be scaled up.
    norms = _norm(centred).clip(1e-3)
    directions = centred / norms
    novelty = jnp.stack([_novelty(directions, mask, each) for each in NOVELTY_ROWS], -1)
    return VideoStructure(mean, norms[..., 0], directions.astype(dtype), novelty, mask)


def _similarities(videos: VideoStructure, vectors: Array) -> Array:
    """vectors [S, F] -> [S, V, T]: their products with the rows' directions."""
    vectors = vectors.astype(videos.directions.dtype)
    return jnp.einsum("sf,vtf->svt", vectors, videos.directions).astype(jnp.float32)


def cosines(videos: VideoStructure, embeddings: Array) -> Array:
    """Of each sentence [S, F] with each row of each video: [S, V, T]."""
    embeddings = embeddings.astype(jnp.float32)
    embeddings /= _norm(embeddings)
    with_mean = (embeddings[:, None] * videos.mean).sum(-1, keepdims=True)
    return with_mean + videos.norms * _similarities(videos, embeddings)


def cues(videos: VideoStructure, own_cosines: Array, own: Array) -> Cues:
    """From the cosines [S, T] of each sentence with the rows of its `own` video [S]."""
    mask, dtype = videos.mask[own], videos.directions.dtype
    match = standardize(own_cosines, mask)

    def feedback(sharpness: float) -> Array:
        is_own = own[:, None, None] == jnp.arange(len(videos.mask))[:, None]
        weights = is_own * masked_softmax(sharpness * match, mask)[:, None]
        best = jnp.einsum("svt,vtf->sf", weights.astype(dtype), videos.directions)
        return standardize(_similarities(videos, best)[jnp.arange(len(own)), own], mask)

    return Cues(match, jnp.stack([feedback(1), feedback(3)], -1))
