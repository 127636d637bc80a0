"""The default head where sentences and rows share a pretrained space.

HLGT learns a correction to the formula, and the correction starts at zero. The spans,
the losses and the ranking are the dense head's.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.embeddings import STATISTICS
from hlgt_jax.heads.base import Context, Head, LossTerm, Ranking, SpanDistribution
from hlgt_jax.heads.dense import DenseHead, DenseProposals
from hlgt_jax.heads.formula import (
    ADAPTER,
    FormulaWeights,
    Proposer,
    VideoStructure,
    match_rows,
    similarity_to_best,
    video_structure,
)
from hlgt_jax.heads.spans import SpanGrid, gaussian_basis
from hlgt_jax.inputs import Pack, Sentences, Videos
from hlgt_jax.model_config import LossConfig
from whenwhat_core.nn.layers import Dropout, gelu
from whenwhat_core.nn.masking import MASKED

# Training aims at targets that are spread over many spans. Prediction scales the logits by this.
SHARPENING = 1.5
DILATIONS = (1, 2, 4)  # of the convolutions over the cues


class MatchProposals(NamedTuple):
    formula: DenseProposals
    corrected: DenseProposals
    cosines: Array  # [S, T] of each sentence with the rows of its own video

    def blended(self, weight: Array | float) -> DenseProposals:
        """The formula, plus that share of the correction."""

        def blend(start: Array, end: Array) -> Array:
            is_real = jnp.issubdtype(start.dtype, jnp.floating)
            return start + weight * (end - start) if is_real else start

        return jax.tree.map(blend, self.formula, self.corrected)


class MatchHead(Head[MatchProposals]):
    any_length: ClassVar[bool] = True

    def setup(self) -> None:
        block, zeros = self.block, nn.initializers.zeros
        self.embed_cues = block.dense()
        self.embed_shared_words = block.dense(bias=False)
        self.convolutions = [block.convolution(1, 1, dilation=each) for each in DILATIONS]
        self.gate = nn.Dense(block.width, dtype=block.dtype, kernel_init=zeros)
        self.dropout = Dropout(self.config.dropout)
        self.neighbours = block.convolution(1, 1)
        self.corrections = nn.Dense(7, dtype=block.dtype, kernel_init=zeros)
        self.lengths = self.param("lengths", zeros, (20,))

    def summarize(self, features: Array, mask: Array) -> VideoStructure:
        return video_structure(features, mask, self.block.dtype)

    def _proposer(self, context: Context) -> Proposer:
        match = match_rows(context.summaries, context.inputs, FormulaWeights.of(self.variables))
        return Proposer(context.summaries, context.seconds, match, context.own)

    def queries(self, context: Context) -> SegmentQueries:
        """A query for each row, from its match, the novelty at its edges, and its encoding."""
        video, structure, own = context.video, context.summaries, context.own
        match, mask = self._proposer(context).match, structure.mask[own]
        novelty = structure.novelty[own]
        row = jnp.arange(mask.shape[1])
        best = jnp.where(mask, match.standardized, MASKED).max(-1, keepdims=True)
        cues = [
            match.standardized,
            match.standardized - best,
            jnp.tanh(match.logits[jnp.arange(len(own)), own] / 4),
            jnp.broadcast_to(row == 0, mask.shape),
            row == mask.sum(-1, keepdims=True) - 1,
            similarity_to_best(structure, match, own, sharpness=1),
            similarity_to_best(structure, match, own, sharpness=3),
        ]
        inputs = [jnp.stack(cues, -1), novelty[:, :-1], novelty[:, 1:]]
        x = self.embed_cues(jnp.concatenate(inputs, -1))
        if context.inputs.hashed_words is not None:
            words, in_cue = match.shared_words, structure.within_cue[own]
            cues = [words, jnp.tanh(words / 2), in_cue[:, :-1], in_cue[:, 1:]]
            x += self.embed_shared_words(jnp.stack(cues, -1))
        for convolution in self.convolutions:
            x += self.dropout(gelu(convolution(jnp.where(mask[..., None], x, 0)))) / 2
        gate = self.gate(context.sentence_vector)[:, None, None]
        values = x.reshape(video.tokens.shape) + video.tokens * gate
        return SegmentQueries(values, video.mask, video.memory_mask[:, :, None])

    def __call__(self, decoded: Array, mask: Array, context: Context) -> MatchProposals:
        rows = decoded + gelu(self.neighbours(jnp.where(mask[..., None], decoded, 0))) / 2
        learned = jnp.unstack(self.corrections(rows).astype(jnp.float32), axis=-1)
        start, end, mean, total, start_shift, end_shift, relevance = learned

        grid = SpanGrid(mask)
        seconds = grid.span_lengths * context.seconds[context.own, None]
        by_length = (gaussian_basis(jnp.log2(seconds.clip(0.5)), -1, 9, 20) * self.lengths).sum(-1)
        (start, start_shift), (end, end_shift), (mean, total), by_length = grid.gather(
            jnp.stack([start, jnp.tanh(start_shift) / 2]),
            jnp.stack([end, jnp.tanh(end_shift) / 2]),
            jnp.stack([mean, total]),
            by_length,
        )
        correction = start + end + mean / grid.rows + total / jnp.sqrt(grid.rows) + by_length

        proposer = self._proposer(context)
        match, untrained = proposer.match, proposer.propose(FormulaWeights.of(self.variables))
        corrected = untrained.candidates._replace(
            spans=grid.spans(start_shift, end_shift),
            evidence=jnp.where(grid.mask, correction, 0),
            relevance=untrained.candidates.relevance + relevance,
        )
        return MatchProposals(untrained, untrained._replace(candidates=corrected), match.cosines)

    @staticmethod
    def loss(proposals: MatchProposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        terms = DenseHead.loss(proposals.corrected, pack._replace(others=None), config)
        del terms["prior"]  # The prior is the formula, which is not trained.
        return terms

    @staticmethod
    def rank(
        ensemble: Sequence[MatchProposals], evidence_weights: Sequence[Array | float]
    ) -> Ranking:
        return DenseHead.rank(*_as_dense(ensemble, evidence_weights))

    @classmethod
    def distribution(
        cls, ensemble: Sequence[MatchProposals], evidence_weights: Sequence[Array | float]
    ) -> SpanDistribution:
        return DenseHead.distribution(*_as_dense(ensemble, evidence_weights))


class FormulaOutput(NamedTuple):
    proposals: MatchProposals


class Formula(nn.Module):
    """The formula with no correction. It takes HLGT's place, with the same three methods."""

    dtype: DTypeLike = jnp.float32

    def encode(self, videos: Videos) -> tuple[VideoStructure, Array]:
        mask = jnp.arange(videos.features.shape[1]) < videos.lengths[:, None]
        structure = video_structure(jnp.asarray(videos.features), mask, self.dtype)
        return structure, jnp.asarray(videos.seconds)

    def ground(self, videos: tuple[VideoStructure, Array], sentences: Sentences) -> FormulaOutput:
        weights = formula_weights(self.variables)
        match = match_rows(videos[0], sentences, weights)
        proposals = Proposer(*videos, match, jnp.asarray(sentences.video)).propose(weights)
        return FormulaOutput(MatchProposals(proposals, proposals, match.cosines))

    def __call__(self, videos: Videos, sentences: Sentences) -> FormulaOutput:
        return self.ground(self.encode(videos), sentences)


def formula_weights(variables: Mapping[str, Any]) -> FormulaWeights:
    """From all of a model's variables."""
    return FormulaWeights.of({name: each.get("head", {}) for name, each in variables.items()})


def formula_variables(weights: FormulaWeights) -> dict[str, Any]:
    """The inverse of `formula_weights`."""
    statistics = {"detection": np.asarray(weights.detection, np.float32), "terms": weights.terms}
    adapter = {} if weights.adapter is None else {ADAPTER: {"head": {"adapter": weights.adapter}}}
    return {STATISTICS: {"head": statistics}} | adapter


def _as_dense(
    ensemble: Sequence[MatchProposals], weights: Sequence[Array | float]
) -> tuple[list[DenseProposals], list[float]]:
    """The dense head's arguments. An evidence weight is the share of the correction to use."""
    dense = []
    for proposals, weight in zip(ensemble, weights, strict=True):
        blended = proposals.blended(weight)
        sharp = blended.candidates._replace(prior=SHARPENING * blended.candidates.prior)
        dense.append(blended._replace(candidates=sharp))
    return dense, [SHARPENING] * len(dense)
