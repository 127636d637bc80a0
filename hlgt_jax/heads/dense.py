"""The default head: a query for each row, and a distribution over a dense grid of spans."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.embeddings import SceneEmbedding
from hlgt_jax.heads.base import (
    RETURNED_SPANS,
    Context,
    Head,
    LossTerm,
    Ranking,
    SpanDistribution,
    boundary_cost,
    ensemble_mean,
)
from hlgt_jax.heads.spans import SpanGrid, choose, gaussian_basis, generalized_iou, shares
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig
from whenwhat_core.nn.layers import BlockConfig, gelu
from whenwhat_core.nn.masking import MASKED, masked_average, masked_mean, masked_softmax


class ScoredSpans(NamedTuple):
    """Each sentence's candidate spans in its own video, with their logits."""

    grid: Array  # [S, C, 2] on the rows' edges
    spans: Array  # [S, C, 2] the same, refined
    mask: Array  # [S, C]
    prior: Array  # [S, C] logits from the sentence alone
    evidence: Array  # [S, C] what the video adds to them
    relevance: Array  # [S, T] logits of a row being inside the moment
    row_mask: Array  # [S, T]


class DenseProposals(NamedTuple):
    candidates: ScoredSpans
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
    def __call__(self, rows: Array, mask: Array, sentence: Array, seconds: Array) -> ScoredSpans:
        chex.assert_shape(rows, (*mask.shape, self.block.width))
        # A boundary shows in the rows on both sides of it.
        around = self.block.convolution(1, 1, "neighbours")(jnp.where(mask[..., None], rows, 0))
        rows = rows + self.block.branch_output("out")(gelu(around))
        # A bias in the three scores would cancel in the softmax over spans.
        scores = self.block.dense(3, bias=False, name="scores")(rows).astype(jnp.float32)
        extras = self.block.dense(3, name="extras")(rows).astype(jnp.float32)
        shifts = jnp.tanh(extras[..., :2]) / 2  # of a start and of an end, in rows

        grid = SpanGrid(mask)
        edges = shares(jnp.arange(mask.shape[1] + 1), grid.lengths)
        lasting = grid.span_lengths * seconds[:, None]
        prior_start, prior_end, by_length = Prior(self.block, name="prior")(
            sentence, edges, lasting
        )
        starts, ends, sums, by_length = grid.gather(
            jnp.stack([scores[..., 0], prior_start[:, :-1], shifts[..., 0]]),
            jnp.stack([scores[..., 1], prior_end[:, 1:], shifts[..., 1]]),
            scores[None, ..., 2],
            by_length,
        )
        return ScoredSpans(
            grid=grid.spans(),
            spans=grid.spans(starts[2], ends[2]),
            mask=grid.mask,
            prior=jax.nn.log_softmax(jnp.where(grid.mask, starts[1] + ends[1] + by_length, MASKED)),
            evidence=jnp.where(grid.mask, starts[0] + ends[0] + sums[0] / grid.rows, 0),
            relevance=extras[..., 2],
            row_mask=mask,
        )


class Presence(nn.Module):
    """Logits [S, V] of each sentence happening in each video at all.

    It reads the encoders and not the decoder, so every other video of a pack is a free negative.
    """

    block: BlockConfig

    @nn.compact
    def query(self, sentence: Array) -> Array:
        return self.block.dense()(sentence) * self.block.width**-0.5

    def __call__(self, sentence: Array, rows: Array, mask: Array) -> Array:
        matches = jnp.einsum("sd,vtd->svt", self.query(sentence), rows).astype(jnp.float32)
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
        """An embedding [V, D] of each video's mean row, which centring takes out of the rows."""
        return self.embed_scene(features, mask)

    def row_vectors(self, tokens: Array, scenes: Array) -> Array:
        """[V, T, D]. Presence is a soft maximum of their products with a sentence's vector."""
        return tokens + scenes[:, None]

    def sentence_vectors(self, encoded: Array) -> Array:
        """[S, D], from the sentences' encodings [S, 2 x D]."""
        return self.presence.query(encoded)

    def queries(self, context: Context) -> SegmentQueries:
        video = context.video
        gate = self.gate(context.sentence_vector)[:, None, None]
        return SegmentQueries(video.tokens * gate, video.mask, video.memory_mask[:, :, None])

    def __call__(self, decoded: Array, mask: Array, context: Context) -> DenseProposals:
        mean_word = masked_mean(context.words, context.sentence.mask)
        seconds = context.seconds[context.own]
        scored = self.scorer(decoded, mask, mean_word, seconds)
        rows = self.row_vectors(context.videos.tokens, context.summaries)
        presence = self.presence(context.sentence_vector, rows, context.videos.mask)
        return DenseProposals(scored, presence, context.own)

    @staticmethod
    def loss(proposals: DenseProposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        scored, truth = proposals.candidates, pack.truth[:, :, None]
        overlaps = generalized_iou(scored.grid[:, None], truth)  # [S, G, C]
        targets = masked_softmax(config.sharpness * overlaps, scored.mask[:, None])
        targets *= (pack.truth_mask / pack.truth_mask.sum(-1, keepdims=True).clip(1))[..., None]
        target = targets.sum(1)  # [S, C]

        def cross_entropy(log_probabilities: Array) -> Array:
            return -jnp.where(scored.mask, target * log_probabilities, 0).sum(-1)

        # The prior is trained on its own, so the evidence learns only what it cannot explain.
        posterior = jax.nn.log_softmax(jax.lax.stop_gradient(scored.prior) + scored.evidence)
        boundary = (targets * boundary_cost(scored.spans[:, None], truth, config)).sum((1, 2))
        terms = {
            "prior": LossTerm(cross_entropy(scored.prior), 1.0),
            "span": LossTerm(cross_entropy(posterior), 1.0),
            "relevance": LossTerm(_relevance_loss(scored, pack), config.relevance_weight),
            "boundary": LossTerm(boundary, config.boundary_weight),
        }
        if pack.others is not None:
            presence = _presence_loss(proposals.presence, proposals.own, pack.others)
            terms["presence"] = LossTerm(presence, config.presence_weight)
        return terms

    @classmethod
    def distribution(
        cls, ensemble: Sequence[DenseProposals], evidence_weights: Sequence[Array | float]
    ) -> SpanDistribution:
        scored = [each.candidates for each in ensemble]
        logits = [c.prior + w * c.evidence for c, w in zip(scored, evidence_weights, strict=True)]
        # The refinement looks at the video too, so a video-blind model goes without it.
        blind = ensemble_mean(evidence_weights) == 0
        spans = ensemble_mean([jnp.where(blind, c.grid, c.spans) for c in scored]).clip(0, 1)
        return SpanDistribution(spans, ensemble_mean(logits))

    @staticmethod
    def rank(
        ensemble: Sequence[DenseProposals], evidence_weights: Sequence[Array | float]
    ) -> Ranking:
        """By expected overlap, under the mean of the models' logits."""
        scored, own = [each.candidates for each in ensemble], ensemble[0].own
        spans, logits = DenseHead.distribution(ensemble, evidence_weights)
        best, scores = jax.vmap(choose, (0, 0, None))(spans, logits, RETURNED_SPANS)
        relevance = ensemble_mean([jax.nn.sigmoid(c.relevance) for c in scored])
        presence = ensemble_mean([each.presence for each in ensemble])[jnp.arange(len(own)), own]
        return Ranking(best, scores, relevance, jax.nn.sigmoid(presence))


def _relevance_loss(scored: ScoredSpans, pack: Pack) -> Array:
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
