"""The formula that grounds with no training, where sentences and rows share a pretrained space.

The *match* is the cosine of a sentence and a row. The *novelty* at the edge between two rows is how
much the video changes there. Both are standardised within the video, so they mean the same for any
backbone. A span's logit is a weighted sum of the terms in `span_terms`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from hlgt_jax.heads.dense import DenseProposals, ScoredSpans
from hlgt_jax.heads.spans import SpanGrid
from whenwhat_core.nn.masking import MASKED, masked_average, masked_mean, masked_softmax
from whenwhat_core.windows import smooth, sums_beside_edges

# The weight of each term in `span_terms`, rounded from a fit on QVHighlights' captions.
WEIGHTS = {
    "match": 0.8,
    "inner_novelty": -0.2,
    "end_novelty_2": 0.1,
    "end_novelty_4": 0.25,
    "video_ends": 1.4,
    "log_stride": 0.5,
}
NOVELTY_ROWS = (1, 2, 4)  # Novelty is measured over this many rows on each side of an edge.


class VideoStructure(NamedTuple):
    """What does not depend on a sentence. A unit row is mean + norm x direction."""

    mean: Array  # [V, F]
    norms: Array  # [V, T]
    directions: Array  # [V, T, F]
    novelty: Array  # [V, T + 1, 3] at each edge; 0 at the video's ends
    mask: Array  # [V, T]


class Match(NamedTuple):
    """How well each row matches each sentence."""

    cosines: Array  # [S, T] with the rows of the sentence's own video
    standardized: Array  # [S, T] the same, standardised within that video
    logits: Array  # [S, V, T] that a row of any of the videos shows the sentence


def _norm(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


def standardize(values: Array, mask: Array) -> Array:
    """To mean 0 and variance 1 over the last axis. Padding and constant values give 0."""
    centred = jnp.where(mask, values - masked_average(values, mask)[..., None], 0)
    return centred * jax.lax.rsqrt(masked_average(centred**2, mask)[..., None] + 1e-8)


def _novelty(directions: Array, mask: Array, rows: int) -> Array:
    """[V, T + 1]: one less the cosine between the sums of `rows` rows before and after an edge."""
    before, after = (sums / _norm(sums) for sums in sums_beside_edges(directions, rows))
    inner = jnp.pad(mask[:, 1:], [(0, 0), (1, 1)])
    return standardize(1 - (before * after).sum(-1), inner)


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


def match_rows(
    videos: VideoStructure, embeddings: Array, own: Array, detection: Array | tuple[float, float]
) -> Match:
    """Matches sentences' embeddings [S, F], each of which is about its `own` video [S].

    `detection` is the scale and the threshold in a row's logit, scale x (cosine - threshold).
    """
    embeddings = embeddings.astype(jnp.float32)
    embeddings /= _norm(embeddings)
    with_mean = (embeddings[:, None] * videos.mean).sum(-1, keepdims=True)
    cosines = with_mean + videos.norms * _similarities(videos, embeddings)
    in_own, (scale, threshold) = cosines[jnp.arange(len(own)), own], detection
    return Match(in_own, standardize(in_own, videos.mask[own]), scale * (cosines - threshold))


def similarity_to_best(videos: VideoStructure, match: Match, own: Array, sharpness: float) -> Array:
    """[S, T]: each row's similarity to the rows that match best (pseudo-relevance feedback)."""
    mask, is_own = videos.mask[own], own[:, None, None] == jnp.arange(len(videos.mask))[:, None]
    weights = is_own * masked_softmax(sharpness * match.standardized, mask)[:, None]
    best = jnp.einsum("svt,vtf->sf", weights.astype(videos.directions.dtype), videos.directions)
    return standardize(_similarities(videos, best)[jnp.arange(len(own)), own], mask)


def span_terms(grid: SpanGrid, match: Array, novelty: Array) -> dict[str, ArrayLike]:
    """Each term [S, C], from the standardised match [S, T] and the novelty [S, T + 1, 3]."""
    _, novelty_2, novelty_4 = jnp.unstack(novelty, axis=-1)
    # The change at each row's start. That at a span's first row is not inside the span.
    changes = novelty_2[:, :-1].clip(0)
    edge, root = jnp.arange(novelty.shape[1]), jnp.sqrt(grid.rows)
    is_video_end = (edge == 0) | (edge == grid.lengths)
    return {
        "match": grid.sum_inside(match) / root,
        "inner_novelty": (grid.sum_inside(changes) - changes[:, grid.first]) / root,
        "end_novelty_2": grid.at_ends(novelty_2),
        "end_novelty_4": grid.at_ends(novelty_4),
        "video_ends": grid.at_ends(is_video_end.astype(jnp.float32)),
        # A span on a coarser grid stands for more of the possible spans.
        "log_stride": np.log(grid.strides),
    }


def propose(
    videos: VideoStructure, match: Match, own: Array, weights: Mapping[str, ArrayLike] = WEIGHTS
) -> DenseProposals:
    """The formula's distribution over spans, as the prior of a dense head that has no evidence."""
    mask = videos.mask[own]
    grid = SpanGrid(mask)
    terms = span_terms(grid, match.standardized, videos.novelty[own])
    logits = sum(jnp.multiply(weights[name], term) for name, term in terms.items())
    scored = ScoredSpans(
        grid=grid.spans(),
        spans=grid.spans(),
        mask=grid.mask,
        prior=jax.nn.log_softmax(jnp.where(grid.mask, logits, MASKED)),
        evidence=jnp.zeros(grid.mask.shape),
        relevance=match.logits[jnp.arange(len(own)), own],
        row_mask=mask,
    )
    presence = jnp.where(videos.mask, smooth(match.logits, videos.mask), MASKED).max(-1)
    return DenseProposals(scored, presence, own)
