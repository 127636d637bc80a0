"""The default head where sentences and rows share a pretrained space.

A formula on their match grounds with no training. HLGT learns a correction to it, which starts at
zero. Spans, losses and ranking are the dense head's.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax import matching
from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.embeddings import STATISTICS
from hlgt_jax.heads.base import Belief, Context, Head, LossTerm, Ranking
from hlgt_jax.heads.dense import Candidates, DenseHead, DenseProposals
from hlgt_jax.heads.grid import SpanGrid
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig
from hlgt_jax.spans import gaussian_basis
from whenwhat_core.nn.layers import Dropout, gelu
from whenwhat_core.nn.masking import MASKED

# The formula. A span's logit is the sum over its rows, divided by the root of their number, of
MATCH, INNER_NOVELTY = 0.8, -0.2
# plus, for each of its two ends, the novelty there over 1, 2 and 4 rows, or a bonus at the video's.
END_NOVELTY, VIDEO_END = np.array([0.0, 0.1, 0.25], np.float32), 1.4
# Training aims at targets that are spread over many spans. Prediction scales the logits by this.
SHARPENING = 1.5
DILATIONS = (1, 2, 4)  # of the convolutions over the cues


class MatchProposals(NamedTuple):
    formula: DenseProposals
    corrected: DenseProposals

    def blended(self, weight: Array | float) -> DenseProposals:
        """With that share of the correction."""

        def blend(start: Array, end: Array) -> Array:
            is_real = jnp.issubdtype(start.dtype, jnp.floating)
            return start + weight * (end - start) if is_real else start

        return jax.tree.map(blend, self.formula, self.corrected)


class MatchHead(Head[MatchProposals]):
    any_length: ClassVar[bool] = True
    patience: ClassVar[float] = 3  # its keys are the rows themselves, and foretell its scores

    def setup(self) -> None:
        block, zeros = self.block, nn.initializers.zeros
        # A row shows the sentence with the logit scale x (cosine - threshold).
        self.detection = self.variable(STATISTICS, "detection", jnp.array, [15.0, 0.35])
        self.embed_cues = block.dense()
        self.convolutions = [block.convolution(1, 1, dilation=each) for each in DILATIONS]
        self.gate = nn.Dense(block.width, dtype=block.dtype, kernel_init=zeros)
        self.dropout = Dropout(self.config.dropout)
        self.neighbours = block.convolution(1, 1)
        self.corrections = nn.Dense(7, dtype=block.dtype, kernel_init=zeros)
        self.lengths = self.param("lengths", zeros, (20,))

    def summarize(self, features: Array, mask: Array) -> matching.VideoStructure:
        return matching.video_structure(features, mask, self.block.dtype)

    def _match(self, context: Context) -> tuple[Array, matching.Cues]:
        """The logits [S, V, T] of each row showing each sentence, and the cues."""
        if context.embeddings is None:
            raise ValueError("The matching head needs `Sentences.embeddings`.")
        cosines = matching.cosines(context.summaries, context.embeddings)
        own = cosines[jnp.arange(len(cosines)), context.own]
        scale, threshold = jax.lax.stop_gradient(self.detection.value)
        return scale * (cosines - threshold), matching.cues(context.summaries, own, context.own)

    def queries(self, context: Context) -> SegmentQueries:
        video, (shown, cues) = context.video, self._match(context)
        mask, novelty = context.summaries.mask[context.own], context.summaries.novelty[context.own]
        row, best = jnp.arange(mask.shape[1]), jnp.where(mask, cues.match, MASKED).max(-1)
        scalars = [
            cues.match,
            cues.match - best[:, None],
            jnp.tanh(shown[jnp.arange(len(shown)), context.own] / 4),
            jnp.broadcast_to(row == 0, mask.shape),
            row == mask.sum(-1, keepdims=True) - 1,
        ]
        inputs = [jnp.stack(scalars, -1), cues.feedback, novelty[:, :-1], novelty[:, 1:]]
        x = self.embed_cues(jnp.concatenate(inputs, -1))
        for convolution in self.convolutions:
            x += self.dropout(gelu(convolution(jnp.where(mask[..., None], x, 0)))) / 2
        gate = self.gate(context.sentence_vector)[:, None, None]
        values = x.reshape(video.tokens.shape) + video.tokens * gate
        return SegmentQueries(values, video.mask, video.memory_mask[:, :, None])

    def __call__(self, decoded: Array, mask: Array, context: Context) -> MatchProposals:
        (shown, cues), structure, own = self._match(context), context.summaries, context.own
        rows = decoded + gelu(self.neighbours(jnp.where(mask[..., None], decoded, 0))) / 2
        learned = jnp.unstack(self.corrections(rows).astype(jnp.float32), axis=-1)
        start, end, mean, total, start_shift, end_shift, relevance = learned

        grid, novelty, edge = SpanGrid(mask), structure.novelty[own], jnp.arange(mask.shape[1] + 1)
        at_video_end = (edge == 0) | (edge == mask.sum(-1, keepdims=True))
        ends = (novelty * END_NOVELTY).sum(-1) + VIDEO_END * at_video_end
        # Summed over a span's rows this includes its first edge, which is taken out again below.
        inner = INNER_NOVELTY * novelty[:, :-1, 1].clip(0)
        inside = jnp.stack([MATCH * cues.match + inner, mean, total])
        seconds = grid.group_lengths * context.seconds[own, None]
        by_length = (gaussian_basis(jnp.log2(seconds.clip(0.5)), -1, 9, 20) * self.lengths).sum(-1)
        first, last, sums, by_length = grid.gather(
            jnp.stack([ends[:, :-1], start, jnp.tanh(start_shift) / 2, inner]),
            jnp.stack([ends[:, 1:], end, jnp.tanh(end_shift) / 2]),
            inside,
            by_length,
        )
        root = jnp.sqrt(grid.rows)
        # A span on a coarser grid stands for more of the possible spans.
        formula = first[0] + last[0] + (sums[0] - first[3]) / root + np.log(grid.strides) / 2
        correction = first[1] + last[1] + sums[1] / grid.rows + sums[2] / root + by_length

        candidates = Candidates(
            grid=grid.spans(),
            spans=grid.spans(),
            mask=grid.mask,
            prior=jax.nn.log_softmax(jnp.where(grid.mask, formula, MASKED)),
            evidence=jnp.zeros_like(formula),
            relevance=shown[jnp.arange(len(own)), own],
            row_mask=mask,
        )
        corrected = candidates._replace(
            spans=grid.spans(first[2], last[2]),
            evidence=jnp.where(grid.mask, correction, 0),
            relevance=candidates.relevance + relevance,
        )
        present = _best_of_three(shown, structure.mask)
        return MatchProposals(
            DenseProposals(candidates, present, own), DenseProposals(corrected, present, own)
        )

    @staticmethod
    def loss(proposals: MatchProposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        terms = DenseHead.loss(proposals.corrected, pack._replace(others=None), config)
        return {name: term for name, term in terms.items() if name != "prior"}  # it is the formula

    @staticmethod
    def rank(
        ensemble: Sequence[MatchProposals], evidence_weights: Sequence[Array | float]
    ) -> Ranking:
        return DenseHead.rank(*_as_dense(ensemble, evidence_weights))

    @classmethod
    def belief(
        cls, ensemble: Sequence[MatchProposals], evidence_weights: Sequence[Array | float]
    ) -> Belief:
        return DenseHead.belief(*_as_dense(ensemble, evidence_weights))


def _best_of_three(logits: Array, mask: Array) -> Array:
    """[..., T] -> [...]: the highest mean of a row and its neighbours. One may match by chance."""

    def around(x: Array) -> Array:
        padded = jnp.pad(jnp.where(mask, x, 0.0), [(0, 0), (0, 0), (1, 1)])
        return padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]

    return jnp.where(mask, around(logits) / around(jnp.ones_like(logits)).clip(1), MASKED).max(-1)


def _as_dense(
    ensemble: Sequence[MatchProposals], weights: Sequence[Array | float]
) -> tuple[list[DenseProposals], list[float]]:
    dense = []
    for proposals, weight in zip(ensemble, weights, strict=True):
        blended = proposals.blended(weight)
        sharp = blended.candidates._replace(prior=SHARPENING * blended.candidates.prior)
        dense.append(blended._replace(candidates=sharp))
    return dense, [SHARPENING] * len(dense)
