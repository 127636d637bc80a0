"""The formula that grounds with no training, where sentences and rows share a pretrained space.

The *match* is the cosine of a sentence and a row. The *novelty* at the edge between two rows is how
much the video changes there. Both are standardised within the video, so they mean the same for any
backbone. A span's logit is a weighted sum of the terms in `Proposer.terms`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from hlgt_jax.embeddings import STATISTICS
from hlgt_jax.heads.dense import DenseProposals, ScoredSpans
from hlgt_jax.heads.spans import SpanGrid
from hlgt_jax.inputs import Sentences
from whenwhat_core.nn.masking import MASKED, masked_average, masked_mean, masked_softmax
from whenwhat_core.windows import smooth, sums_beside_edges

# Each term's untrained weight, and what a span with a high value has. Runs keep their weights in
# this order.
_TERMS = {
    "match": (0.24, "match all through"),
    "inner_novelty": (-0.25, "change inside"),
    "end_novelty_2": (0.1, "quick change at their ends"),
    "end_novelty_4": (0.37, "lasting change at their ends"),
    "video_ends": (1.6, "of the video's start or end"),
    "log_stride": (0.0, "length"),
    "mean_match": (0.55, "match for their length"),
    "outside_match": (0.0, "match just outside"),
    "shared_words": (0.1, "of the sentence's words"),
    "mean_shared_words": (-0.05, "of the sentence's words for their length"),
    "share_of_match": (0.33, "of the video's best matches"),
    "end_novelty_1": (-0.1, "sudden change at their ends"),
    "ends_within_cue": (-0.15, "ends in the middle of a cue"),
    "log_cues": (-0.15, "cues"),
    "log_seconds": (0.12, "length"),
    "log_seconds_squared": (0.0, "extreme length"),
    "short_video_ends": (-0.9, "of a short video's start or end"),
}
WEIGHTS = {name: weight for name, (weight, _) in _TERMS.items()}
MEANINGS = {name: meaning for name, (_, meaning) in _TERMS.items()}
ADAPTER = "adapter"  # the collection of variables that holds a run's adapter
USUAL_SECONDS, USUAL_ROWS = 15.0, 75  # The lengths of a span and a video are set against these.
SAME_ROW = 0.9995  # Neighbouring rows with a higher cosine are of one cue, or one slide.
NOVELTY_ROWS = (1, 2, 4)  # Novelty is measured over this many rows on each side of an edge.


class FormulaWeights(NamedTuple):
    """All that the formula takes from a backbone or from labels."""

    # A row shows the sentence with the logit scale x (cosine - threshold).
    detection: Any = (15.0, 0.35)
    terms: Any = np.array([*WEIGHTS.values()], np.float32)  # [K]
    adapter: Any = None  # [F, F], which multiplies a sentence's embedding

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> Self:
        """From a head's variables, by collection. What they lack is untrained."""
        return cls(**variables.get(STATISTICS, {}), **variables.get(ADAPTER, {}))


class VideoStructure(NamedTuple):
    """What does not depend on a sentence. A unit row is mean + norm x direction."""

    mean: Array  # [V, F]
    norms: Array  # [V, T]
    directions: Array  # [V, T, F]
    novelty: Array  # [V, T + 1, 3] at each edge; 0 at the video's ends
    within_cue: Array  # [V, T + 1] whether the rows on both sides of an edge are the same
    mask: Array  # [V, T]


class Match(NamedTuple):
    """How well each row matches each sentence."""

    cosines: Array  # [S, T] with the rows of the sentence's own video
    standardized: Array  # [S, T] the same, standardised within that video
    shared_words: Array  # [S, T] standardised too; 0 where the rows hold no words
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
    same = jnp.pad(
        ((rows[:, 1:] * rows[:, :-1]).sum(-1) > SAME_ROW) & mask[:, 1:], [(0, 0), (1, 1)]
    )
    return VideoStructure(mean, norms[..., 0], directions.astype(dtype), novelty, same, mask)


def _similarities(videos: VideoStructure, vectors: Array) -> Array:
    """vectors [S, F] -> [S, V, T]: their products with the rows' directions."""
    vectors = vectors.astype(videos.directions.dtype)
    return jnp.einsum("sf,vtf->svt", vectors, videos.directions).astype(jnp.float32)


def match_rows(videos: VideoStructure, sentences: Sentences, weights: FormulaWeights) -> Match:
    if sentences.embeddings is None:
        raise ValueError("The formula needs `Sentences.embeddings`.")
    own = jnp.arange(len(sentences.video)), sentences.video
    embeddings, mask = sentences.embeddings.astype(jnp.float32), videos.mask[sentences.video]
    embeddings /= _norm(embeddings)
    if weights.adapter is not None:
        embeddings @= weights.adapter
    with_mean = (embeddings[:, None] * videos.mean).sum(-1, keepdims=True)
    cosines = with_mean + videos.norms * _similarities(videos, embeddings)
    words = jnp.zeros(mask.shape)
    if sentences.hashed_words is not None:
        words = standardize(
            (videos.norms * _similarities(videos, sentences.hashed_words))[own], mask
        )
    scale, threshold = weights.detection
    return Match(
        cosines[own], standardize(cosines[own], mask), words, scale * (cosines - threshold)
    )


def similarity_to_best(videos: VideoStructure, match: Match, own: Array, sharpness: float) -> Array:
    """[S, T]: each row's similarity to the rows that match best (pseudo-relevance feedback)."""
    mask, is_own = videos.mask[own], own[:, None, None] == jnp.arange(len(videos.mask))[:, None]
    weights = is_own * masked_softmax(sharpness * match.standardized, mask)[:, None]
    best = jnp.einsum("svt,vtf->sf", weights.astype(videos.directions.dtype), videos.directions)
    return standardize(_similarities(videos, best)[jnp.arange(len(own)), own], mask)


class Proposer(NamedTuple):
    """The formula, for sentences in their own videos."""

    videos: VideoStructure
    seconds: Array  # [V]
    match: Match
    own: Array  # [S]

    def terms(self) -> tuple[SpanGrid, Array]:
        """The candidate spans, and their terms [S, C, K]."""
        mask, match, words = self.videos.mask[self.own], *self.match[1:3]
        grid, novelty = SpanGrid(mask), jnp.unstack(self.videos.novelty[self.own], axis=-1)
        edge, root = jnp.arange(mask.shape[1] + 1), jnp.sqrt(grid.rows)

        def over_inner_edges(values: Array) -> Array:
            return grid.sum_inside(values[:, :-1]) - values[:, grid.first]

        within_cue = self.videos.within_cue[self.own].astype(jnp.float32)
        cue_ends = jnp.pad(within_cue[:, :-1], [(0, 0), (1, 0)]) * (1 - within_cue)
        best_rows = masked_softmax(2 * standardize(match + words / 2, mask), mask)
        before, after = (x[..., 0] for x in sums_beside_edges(match[..., None], 2))
        seconds = grid.rows / grid.lengths * self.seconds[self.own, None].clip(1e-3)
        video_ends = grid.at_ends(((edge == 0) | (edge == grid.lengths)).astype(jnp.float32))
        terms: dict[str, ArrayLike] = {
            "match": grid.sum_inside(match) / root,
            "mean_match": grid.sum_inside(match) / grid.rows,
            "outside_match": (before[:, grid.first] + jnp.take_along_axis(after, grid.stop, 1)) / 4,
            "shared_words": grid.sum_inside(words) / root,
            "mean_shared_words": grid.sum_inside(words) / grid.rows,
            "share_of_match": jnp.log(grid.sum_inside(best_rows).clip(0) + 0.01),
            "inner_novelty": over_inner_edges(novelty[1].clip(0)) / root,
            "end_novelty_1": grid.at_ends(novelty[0]),
            "end_novelty_2": grid.at_ends(novelty[1]),
            "end_novelty_4": grid.at_ends(novelty[2]),
            "ends_within_cue": grid.at_ends(within_cue),
            "log_cues": jnp.log1p(over_inner_edges(cue_ends).clip(0)),
            "video_ends": video_ends,
            # Among few edges, the video's ends need no bonus to be chosen often.
            "short_video_ends": video_ends * jnp.log(USUAL_ROWS / grid.lengths).clip(0, 2),
            # A span on a coarser grid stands for more of the possible spans.
            "log_stride": np.log(grid.strides),
            "log_seconds": jnp.log(seconds / USUAL_SECONDS),
            "log_seconds_squared": jnp.log(seconds / USUAL_SECONDS) ** 2,
        }
        return grid, jnp.stack(jnp.broadcast_arrays(*(terms[name] for name in WEIGHTS)), -1)

    def propose(self, weights: FormulaWeights) -> DenseProposals:
        """The distribution over spans, as the prior of a dense head that has no evidence."""
        (grid, terms), logits, mask = self.terms(), self.match.logits, self.videos.mask
        prior = jnp.where(grid.mask, (terms * weights.terms).sum(-1), MASKED)
        scored = ScoredSpans(
            grid=grid.spans(),
            spans=grid.spans(),
            mask=grid.mask,
            prior=jax.nn.log_softmax(prior),
            evidence=jnp.zeros(grid.mask.shape),
            relevance=logits[jnp.arange(len(self.own)), self.own],
            row_mask=mask[self.own],
        )
        presence = jnp.where(mask, smooth(logits, mask), MASKED).max(-1)
        return DenseProposals(scored, presence, self.own)
