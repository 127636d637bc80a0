"""Section III-E with anchored segment queries, which is the head of `:paper`.

The paper leaves the number and the form of its queries open. Free queries all see the same mean of
the video, so one decoder layer has nothing to compare the sentence with. Here each query owns a
span of the video, its *anchor*. It attends to that part of the video, and shifts the anchor's ends.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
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
    ensemble_mean,
)
from hlgt_jax.heads.slots import BoundaryNetwork
from hlgt_jax.heads.spans import choose, gaussian_basis, generalized_iou
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig, ModelConfig
from whenwhat_core.nn.masking import masked_average

# What each attention head sees, with the anchor from 0 to 1: its inside twice, and then its ends.
REGIONS = np.array([(0, 1), (0, 1), (-0.25, 0.25), (0.75, 1.25)], np.float32)
LARGEST_SHIFT = 0.5  # of each end, in anchor lengths


def anchors(config: ModelConfig) -> np.ndarray:
    """[M, 2]. Those of one length are a quarter of it apart, but at least half the shortest."""
    spans = []
    for length in np.geomspace(config.shortest_anchor, 1, config.anchor_lengths):
        stride = max(length / 4, config.shortest_anchor / 2)
        starts = np.linspace(0, 1 - length, math.ceil((1 - length) / stride - 1e-6) + 1)
        spans.append(np.column_stack([starts, starts + length]))
    return np.concatenate(spans, dtype=np.float32)


class AnchoredSlots(NamedTuple):
    anchors: chex.Array  # [M, 2]
    spans: Array  # [S, M, 2]
    logits: Array  # [S, M] of the confidences, which sum to 1
    row_mask: Array  # [S, T]


class AnchoredHead(Head[AnchoredSlots]):
    def setup(self) -> None:
        self.anchors = anchors(self.config)
        self.embed_anchors = self.block.dense()
        self.boundaries = BoundaryNetwork(self.block)

    def queries(self, context: Context) -> SegmentQueries:
        video = context.video
        start, end = self.anchors.T
        description = [
            gaussian_basis(start, 0, 1, 8),
            gaussian_basis(end, 0, 1, 8),
            gaussian_basis(np.log(end - start), math.log(self.config.shortest_anchor), 0, 5),
            np.isclose(self.anchors, [0, 1]),
        ]
        # Small at first, so that the video and the sentence dominate the decoder's output.
        values = 0.3 * self.embed_anchors(jnp.concatenate(description, -1))[None, None]

        regions = np.resize(REGIONS, (self.config.heads, 2))[:, None]
        regions = start[:, None] + regions * (end - start)[:, None]  # [H, M, 2]
        rows = video.mask.sum(-1)[..., None, None, None]
        first, last = jnp.unstack(video.memory_spans[:, :, None, None], axis=-1)
        # The margin keeps rounding from deciding about a row that only touches a region.
        overlaps = (first < regions[..., 1:] * rows - 1e-3) & (
            last > regions[..., :1] * rows + 1e-3
        )
        video_mask = overlaps & video.memory_mask[:, :, None, None]
        return SegmentQueries(values, jnp.ones(values.shape[:3], bool), video_mask)

    def __call__(self, decoded: Array, mask: Array, context: Context) -> AnchoredSlots:
        outputs = self.boundaries(decoded)
        shifts = LARGEST_SHIFT * jnp.tanh(outputs[..., :2] / 2) * np.diff(self.anchors)
        row_mask = context.videos.mask[context.own]
        return AnchoredSlots(self.anchors, self.anchors + shifts, outputs[..., 2], row_mask)

    @staticmethod
    def loss(proposals: AnchoredSlots, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        """Eq. 22, with a true span matched softly to the slots by their anchors' overlap."""
        truth = pack.truth[:, :, None]
        matched = jax.nn.softmax(config.sharpness * generalized_iou(proposals.anchors, truth))

        def expected(values: Array) -> Array:
            return masked_average((matched * values).sum(-1), pack.truth_mask)

        boundary = expected(boundary_cost(proposals.spans[:, None], truth, config))
        confidence = expected(-jax.nn.log_softmax(proposals.logits)[:, None])
        return {
            "boundary": LossTerm(boundary, config.boundary_weight),
            "confidence": LossTerm(confidence, 1.0),
        }

    @staticmethod
    def rank(
        ensemble: Sequence[AnchoredSlots], evidence_weights: Sequence[Array | float]
    ) -> Ranking:
        """By expected overlap, since neighbouring slots share their confidence."""
        spans = ensemble_mean([each.spans for each in ensemble]).clip(0, 1)
        logits = ensemble_mean([each.logits for each in ensemble])
        best, scores = jax.vmap(choose, (0, 0, None))(spans, logits, RETURNED_SPANS)
        return Ranking(best, scores, coverage(best, scores, ensemble[0].row_mask), scores[:, 0])
