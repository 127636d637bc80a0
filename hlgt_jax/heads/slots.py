"""Section III-E with free segment queries, and with none: the two rows of Table VII."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.heads.base import (
    RETURNED_SPANS,
    Context,
    Head,
    LossTerm,
    Ranking,
    boundary_cost,
    coverage,
)
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig
from whenwhat_core.nn.layers import BlockConfig, gelu
from whenwhat_core.nn.masking import masked_average


class Slots(NamedTuple):
    spans: Array  # [S, M, 2]
    logits: Array  # [S, M] of the confidences
    mask: Array  # [S, M]
    row_mask: Array  # [S, T]


class BoundaryNetwork(nn.Module):
    """Section III-E's feed-forward network: two numbers for a span, and a confidence's logit."""

    block: BlockConfig

    @nn.compact
    def __call__(self, queries: Array) -> Array:
        hidden = gelu(self.block.dense(name="hidden")(self.block.norm("norm")(queries)))
        return self.block.dense(3, name="out")(hidden).astype(jnp.float32)


class SlotHead(Head[Slots]):
    """`model.slots` learned queries, each free to predict any span."""

    def setup(self) -> None:
        self.boundaries = BoundaryNetwork(self.block)

    @nn.compact
    def queries(self, context: Context) -> SegmentQueries:
        video = context.video
        shape = (self.config.slots, self.config.width)
        values = self.param("segment_queries", nn.initializers.normal(1), shape)
        values = values.astype(self.block.dtype)[None, None]
        mask = jnp.ones(values.shape[:3], bool)
        return SegmentQueries(values, mask, video.memory_mask[:, :, None])

    def __call__(self, decoded: Array, mask: Array, context: Context) -> Slots:
        outputs = self.boundaries(decoded)
        # The start is a share of the time that the length leaves, so the span is inside the video.
        length = nn.sigmoid(outputs[..., 0])
        start = nn.sigmoid(outputs[..., 1]) * (1 - length)
        spans, row_mask = jnp.stack([start, start + length], -1), context.videos.mask[context.own]
        return Slots(spans, outputs[..., 2], mask, row_mask)

    @staticmethod
    def loss(proposals: Slots, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        """Eq. 22 matches each true span to a slot. Every slot learns whether it was matched."""
        spans, logits, mask, _ = proposals
        costs = boundary_cost(spans[:, None], pack.truth[:, :, None], config)  # [S, G, M]
        best = jnp.where(mask[:, None], costs - jax.nn.sigmoid(logits)[:, None], jnp.inf).argmin(-1)
        matched = jax.nn.one_hot(best, costs.shape[-1]) * pack.truth_mask[..., None]
        boundary = masked_average((costs * matched).sum(-1), pack.truth_mask)
        confidence = optax.sigmoid_binary_cross_entropy(logits, matched.max(1))
        return {
            "boundary": LossTerm(boundary, config.boundary_weight),
            "confidence": LossTerm(masked_average(confidence, mask), config.boundary_weight),
        }

    @staticmethod
    def rank(ensemble: Sequence[Slots], evidence_weights: Sequence[Array | float]) -> Ranking:
        """By confidence, among the slots of all the models."""
        slots = jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *ensemble)
        confidences = jnp.where(slots.mask, jax.nn.sigmoid(slots.logits), 0)
        scores, order = jax.lax.top_k(confidences, min(RETURNED_SPANS, confidences.shape[1]))
        best = jnp.take_along_axis(slots.spans, order[..., None], axis=1)
        return Ranking(best, scores, coverage(best, scores, ensemble[0].row_mask), scores[:, 0])


class ClipSlotHead(SlotHead):
    """No segment queries: the video's clips go through the decoder in their place."""

    def queries(self, context: Context) -> SegmentQueries:
        video = context.video
        return SegmentQueries(video.parts, video.part_mask, video.memory_mask[:, :, None])
