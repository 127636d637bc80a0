"""The default head: a query for each row, and a distribution over a dense grid of spans."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.embeddings import SceneEmbedding
from hlgt_jax.encoder import Encoding
from hlgt_jax.heads.base import (
    RETURNED_SPANS,
    Decoded,
    Head,
    LossTerm,
    Ranking,
    boundary_cost,
    ensemble_mean,
)
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig
from hlgt_jax.spans import (
    candidates,
    choose,
    gaussian_basis,
    generalized_iou,
    per_candidate,
    span_groups,
)
from whenwhat_core.nn.layers import BlockConfig, gelu
from whenwhat_core.nn.masking import MASKED, masked_average, masked_mean, masked_softmax


class Candidates(NamedTuple):
    grid: Array  # [S, C, 2] on the rows' edges
    spans: Array  # [S, C, 2] the same, refined
    mask: Array  # [S, C]
    prior: Array  # [S, C] logits from the sentence alone
    evidence: Array  # [S, C] what the video adds to them
    relevance: Array  # [S, T] logits of a row being inside the moment
    row_mask: Array  # [S, T]


class DenseProposals(NamedTuple):
    candidates: Candidates
    presence: Array  # [S, V] logits of each sentence happening in each video
    own: Array  # [S] the video that the candidates are in


class Prior(nn.Module):
    """Where such a sentence tends to be, and how long it tends to last, whatever the video."""

    block: BlockConfig

    @nn.compact
    def __call__(self, sentence: Array, edges: Array, seconds: Array) -> tuple[Array, Array, Array]:
        """Logits for a span to start and to end at edges [S, T + 1], and to last seconds [S, ?]."""
        weights = self.block.dense(9 + 9 + 20)(sentence).astype(jnp.float32)
        start, end, length = jnp.split(weights[:, None], [9, 18], axis=-1)
        places = gaussian_basis(edges, 0, 1, 8)
        return (
            (places * start[..., 1:]).sum(-1) + (edges == 0) * start[..., 0],
            (places * end[..., 1:]).sum(-1) + (edges == 1) * end[..., 0],
            (gaussian_basis(jnp.log2(seconds.clip(0.5)), -1, 9, 20) * length).sum(-1),
        )


class SpanScorer(nn.Module):
    """Scores each candidate span by its start, its end and the mean over its inside."""

    block: BlockConfig

    @nn.compact
    def __call__(self, rows: Array, mask: Array, sentence: Array, seconds: Array) -> Candidates:
        chex.assert_shape(rows, (*mask.shape, self.block.width))
        # A boundary shows in the rows on both sides of it.
        around = self.block.convolution(1, 1, "neighbours")(jnp.where(mask[..., None], rows, 0))
        rows = rows + self.block.branch_output("out")(gelu(around))
        # A bias in the three scores would cancel in the softmax over spans.
        scores = self.block.dense(3, bias=False, name="scores")(rows).astype(jnp.float32)
        extras = self.block.dense(3, name="extras")(rows).astype(jnp.float32)
        shifts = jnp.tanh(extras[..., :2]) / 2  # of a start and of an end, in rows

        first, end, stride = candidates(mask.shape[1])
        sizes = np.array([group.length for group in span_groups(mask.shape[1])])
        lengths = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        edges = _shares(jnp.arange(mask.shape[1] + 1), lengths)
        lasting = _shares(sizes, lengths) * seconds[:, None]
        prior_start, prior_end, prior_size = Prior(self.block, name="prior")(
            sentence, edges, lasting
        )

        # [4, S, T] each: the score, the running sum of `inside`, the prior and the shift.
        inside = jnp.where(mask, scores[..., 2], 0)
        running = jnp.cumsum(inside, axis=1)
        starts = jnp.stack([scores[..., 0], running - inside, prior_start[:, :-1], shifts[..., 0]])
        ends = jnp.stack([scores[..., 1], running, prior_end[:, 1:], shifts[..., 1]])
        # Padding repeats the last row, so that a span past the end reads as one that ends there.
        is_last = jnp.arange(mask.shape[1]) == lengths - 1
        ends = jnp.where(mask, ends, jnp.where(is_last, ends, 0).sum(-1, keepdims=True))
        starts, ends, prior_size = per_candidate(starts, ends, prior_size)

        valid, stop = end - stride < lengths, jnp.minimum(end, lengths)
        mean_inside = (ends[1] - starts[1]) / jnp.maximum(stop - first, 1)
        return Candidates(
            grid=jnp.stack([first / lengths, stop / lengths], -1),
            spans=jnp.stack([first + starts[3], stop + ends[3]], -1) / lengths[..., None],
            mask=valid,
            prior=jax.nn.log_softmax(jnp.where(valid, starts[2] + ends[2] + prior_size, MASKED)),
            evidence=jnp.where(valid, starts[0] + ends[0] + mean_inside, 0),
            relevance=extras[..., 2],
            row_mask=mask,
        )


def _shares(rows: Array | np.ndarray, lengths: Array) -> Array:
    """rows / lengths, but exactly 1 from the video's end on, whatever the division's rounding."""
    return jnp.where(rows >= lengths, 1.0, rows / lengths)


class Presence(nn.Module):
    """Logits [S, V] of each sentence happening in each video at all.

    It reads the encoders and not the decoder, so every other video of a pack is a free negative.
    """

    block: BlockConfig

    @nn.compact
    def __call__(self, sentence: Array, rows: Array, mask: Array) -> Array:
        query = self.block.dense()(sentence) * self.block.width**-0.5
        matches = jnp.einsum("sd,vtd->svt", query, rows).astype(jnp.float32)
        # A soft maximum over the rows. With the offset, a video of 30 rows starts at even odds.
        return jax.nn.logsumexp(jnp.where(mask, matches, MASKED), -1) - math.log(30)


class DenseHead(Head[DenseProposals]):
    any_length: ClassVar[bool] = True

    def setup(self) -> None:
        self.gate = self.block.dense()
        self.scorer = SpanScorer(self.block)
        self.embed_scene = SceneEmbedding(self.config, self.block)
        self.presence = Presence(self.block)

    def summarize(self, features: Array, mask: Array) -> Array:
        """The scene, which centring takes out of the rows."""
        return self.embed_scene(features, mask)

    def queries(self, video: Encoding, sentence: Encoding) -> SegmentQueries:
        gate = self.gate(_sentence_vector(sentence))[:, None, None]
        return SegmentQueries(video.tokens * gate, video.mask, video.memory_mask[:, :, None])

    def __call__(self, decoded: Decoded) -> DenseProposals:
        assert decoded.summaries is not None
        mean_word = masked_mean(decoded.words, decoded.sentence.mask)
        seconds = decoded.seconds[decoded.own]
        scored = self.scorer(decoded.queries, decoded.query_mask, mean_word, seconds)
        rows = decoded.videos.tokens + decoded.summaries[:, None]
        presence = self.presence(_sentence_vector(decoded.sentence), rows, decoded.videos.mask)
        return DenseProposals(scored, presence, decoded.own)

    @staticmethod
    def loss(proposals: DenseProposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        scored, truth = proposals.candidates, pack.truth[:, :, None]
        overlaps = generalized_iou(scored.grid[:, None], truth)  # [S, G, C]
        targets = masked_softmax(config.sharpness * overlaps, scored.mask[:, None])

        def expected(values: Array) -> Array:
            weighted = jnp.where(scored.mask[:, None], targets * values, 0)
            return masked_average(weighted.sum(-1), pack.truth_mask)

        # The prior is trained on its own, so the evidence learns only what it cannot explain.
        posterior = jax.nn.log_softmax(jax.lax.stop_gradient(scored.prior) + scored.evidence)
        boundary = expected(boundary_cost(scored.spans[:, None], truth, config))
        terms = {
            "prior": LossTerm(expected(-scored.prior[:, None]), 1.0),
            "span": LossTerm(expected(-posterior[:, None]), 1.0),
            "relevance": LossTerm(_relevance_loss(scored, pack), config.relevance_weight),
            "boundary": LossTerm(boundary, config.boundary_weight),
        }
        if pack.others is not None:
            presence = _presence_loss(proposals.presence, proposals.own, pack.others)
            terms["presence"] = LossTerm(presence, config.presence_weight)
        return terms

    @staticmethod
    def rank(
        ensemble: Sequence[DenseProposals], evidence_weights: Sequence[Array | float]
    ) -> Ranking:
        """By expected overlap, under the mean of the models' logits."""
        scored, own = [each.candidates for each in ensemble], ensemble[0].own
        logits = ensemble_mean(
            [c.prior + w * c.evidence for c, w in zip(scored, evidence_weights, strict=True)]
        )
        # The refinement looks at the video too, so a video-blind model goes without it.
        blind = ensemble_mean(evidence_weights) == 0
        spans = ensemble_mean([jnp.where(blind, c.grid, c.spans) for c in scored]).clip(0, 1)
        best, scores = jax.vmap(choose, (0, 0, None))(spans, logits, RETURNED_SPANS)
        relevance = ensemble_mean([jax.nn.sigmoid(c.relevance) for c in scored])
        presence = ensemble_mean([each.presence for each in ensemble])[jnp.arange(len(own)), own]
        return Ranking(best, scores, relevance, jax.nn.sigmoid(presence))


def _sentence_vector(sentence: Encoding) -> Array:
    """Eq. 13: [S, 2 x D]."""
    return sentence.pooled.reshape(len(sentence.pooled), -1)


def _relevance_loss(scored: Candidates, pack: Pack) -> Array:
    """A row's target is the share of it inside a true span, times its rating if it has one."""
    rows = scored.row_mask.sum(-1)[:, None, None]
    start, end = pack.truth[..., :1] * rows, pack.truth[..., 1:] * rows
    row = jnp.arange(scored.row_mask.shape[1])
    inside = jnp.clip(jnp.minimum(end, row + 1) - jnp.maximum(start, row), 0, 1).max(1)
    if pack.ratings is not None:
        inside *= jnp.pad(pack.ratings, ((0, 0), (0, len(row) - pack.ratings.shape[1])))
    errors = optax.sigmoid_binary_cross_entropy(scored.relevance, inside)
    return masked_average(errors, scored.row_mask)


def _presence_loss(logits: Array, own: Array, others: Array) -> Array:
    """logits and others are [S, V]. The own video weighs as much as all the others together."""
    is_own = own[:, None] == jnp.arange(logits.shape[1])
    errors = optax.sigmoid_binary_cross_entropy(logits, is_own)
    balanced = (masked_average(errors, is_own) + masked_average(errors, others)) / 2
    return jnp.where(others.any(-1), balanced, 0)
