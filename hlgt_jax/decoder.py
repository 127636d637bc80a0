"""HLGT's cross-modal parallel decoder (Section III-D)."""

import chex
import flax.linen as nn
from jax import Array

from whenwhat_core.live import Live
from whenwhat_core.nn.layers import (
    Attention,
    AttentionLayer,
    BlockConfig,
    FeedForwardLayer,
    KeyValues,
    Residual,
)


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

    def remember_video(self, memory: Array) -> KeyValues:
        """Eq. 14. It does not depend on the sentence, so it is computed once for a video."""
        return self.to_video.remember(memory)

    def __call__(
        self,
        queries: Array,  # [S, P, M, D]
        query_mask: Array,  # [S, P, M]
        video: KeyValues,
        video_mask: Array,
        sentence: Array,
        live_words: Live,
    ) -> Array:
        chex.assert_shape(queries, (*query_mask.shape, self.block.width))
        queries = self.enhance(queries, query_mask[..., None, :])
        normed = self.residual.read(queries)
        words = self.to_sentence.remember(sentence, live=live_words)  # Eq. 15
        in_one_row = normed.reshape(len(normed), -1, self.block.width)  # all chapters share words
        visual = self.to_video(normed, video, video_mask[..., None, :])  # Eq. 16
        textual = self.to_sentence(in_one_row, words, live_words.mask[:, None])  # Eq. 17
        weights = self.mixture.astype(queries.dtype)
        crossed = weights[0] * visual + weights[1] * textual.reshape(visual.shape)  # Eq. 18
        return self.feed_forward(self.residual.add(queries, crossed))
