"""HLGT's cross-modal parallel decoder (Section III-D)."""

from typing import NamedTuple

import chex
import flax.linen as nn
from jax import Array

from hlgt_jax.encoder import Encoding
from whenwhat_core.nn.layers import (
    Attention,
    AttentionLayer,
    BlockConfig,
    FeedForwardLayer,
    KeyValues,
    Residual,
)


class SegmentQueries(NamedTuple):
    """The paper's S, for each sentence and chapter. An axis of size 1 is shared by all."""

    values: Array  # [S or 1, P, M, D]
    mask: Array  # [S or 1, P, M]
    # The entries of the video's memory that each may attend to: [S, P, (H,) M or 1, ?].
    video_mask: Array


class ParallelDecoderLayer(nn.Module):
    """Segment queries attend to each other, then to the video and the sentence side by side."""

    block: BlockConfig

    def setup(self) -> None:
        self.enhance = AttentionLayer(self.block)
        self.to_video = Attention(self.block)
        self.to_sentence = Attention(self.block)
        self.mixture = self.param("mixture", nn.initializers.ones, (2,))
        self.residual = Residual(self.block)
        self.feed_forward = FeedForwardLayer(self.block)

    def project_video(self, memory: Array) -> KeyValues:
        """Eq. 14. It does not depend on the sentence, so it is computed once for a video."""
        return self.to_video.project_keys_values(memory)

    def __call__(
        self, queries: SegmentQueries, video: KeyValues, sentence: Encoding
    ) -> SegmentQueries:
        chex.assert_shape(queries.values, (..., queries.mask.shape[-1], self.block.width))
        enhanced = self.enhance(queries.values, queries.mask[..., None, :])
        normed = self.residual.branch_input(enhanced)
        words = self.to_sentence.project_keys_values(sentence.memory)  # Eq. 15
        visual = self.to_video(normed, video, queries.video_mask)  # Eq. 16
        all_chapters = normed.reshape(len(normed), -1, self.block.width)
        textual = self.to_sentence(all_chapters, words, sentence.memory_mask[:, None])  # Eq. 17
        weights = self.mixture.astype(normed.dtype)
        crossed = weights[0] * visual + weights[1] * textual.reshape(visual.shape)  # Eq. 18
        return queries._replace(values=self.feed_forward(self.residual(enhanced, crossed)))
