"""HLGT as a whole (the paper's Figure 2): encode a video once, then ground sentences in it."""

from typing import NamedTuple, TypeVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from hlgt_jax.config import ModelConfig
from hlgt_jax.decoder import ParallelDecoderLayer
from hlgt_jax.embeddings import FeatureEmbedding, SceneEmbedding, WordEmbedding
from hlgt_jax.encoder import Encoder, Encoding, PhraseConvolution, windows
from hlgt_jax.heads import Candidates, DenseHead, PresenceHead, SlotHead, Slots
from hlgt_jax.inputs import Sentences, Videos
from whenwhat_core.live import Live
from whenwhat_core.nn.layers import BlockConfig, KeyValues, masked_mean

T = TypeVar("T")


class EncodedVideos(NamedTuple):
    chapters: Encoding  # each array is [V, P, ...]
    memories: list[KeyValues]  # one for each decoder layer
    seconds: Array  # [V]
    scene: Array | None  # [V, D] what centring takes out of the rows


class Output(NamedTuple):
    proposals: Candidates | Slots
    video: Encoding  # of each sentence's video, with its chapters end to end
    sentence: Encoding
    presence: Array | None  # [S, V] logits; None without dense queries


def _end_to_end(chapters: T) -> T:
    """[B, P, L, ...] -> [B, P x L, ...]"""
    return jax.tree.map(lambda x: x.reshape(len(x), -1, *x.shape[3:]), chapters)


class HLGT(nn.Module):
    config: ModelConfig
    vocabulary_size: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        block = BlockConfig.of(config, branch_scale=config.branch_scale, dtype=self.dtype)
        self.embed_features = FeatureEmbedding(config, block)
        self.embed_words = WordEmbedding(config, block, self.vocabulary_size)
        self.phrases = PhraseConvolution(block)
        self.video_encoder = Encoder(config, block, config.clip_length, config.clip_stride)
        self.sentence_encoder = Encoder(config, block, config.phrase_length, config.phrase_stride)
        self.decoder = [ParallelDecoderLayer(block) for _ in range(config.decoder_layers)]
        if config.queries == "dense":
            self.gate = block.dense()
            self.dense_head = DenseHead(block)
            self.embed_scene = SceneEmbedding(config, block)
            self.presence_head = PresenceHead(block)
        else:
            self.slot_head = SlotHead(block)
        if config.queries == "learned":
            shape = (config.slots, config.width)
            self.segment_queries = self.param("segment_queries", nn.initializers.normal(1), shape)

    def encode(self, videos: Videos) -> EncodedVideos:
        """All the work that does not depend on a sentence."""
        chex.assert_rank(videos, [3, 1, 1])
        count, length = videos.features.shape[:2]
        mask = jnp.arange(length) < videos.lengths[:, None]
        rows = self.embed_features(videos.features, mask)
        size = min(self.config.chapter, length)
        cut = (windows(x, size, size).reshape(-1, size, *x.shape[2:]) for x in (rows, mask))
        chapters = jax.tree.map(
            lambda x: x.reshape(count, -1, *x.shape[1:]), self.video_encoder(*cut)
        )
        memories = [layer.remember_video(chapters.memory) for layer in self.decoder]
        dense = self.config.queries == "dense"
        scene = self.embed_scene(videos.features, mask) if dense else None
        return EncodedVideos(chapters, memories, videos.seconds, scene)

    def ground(self, videos: EncodedVideos, sentences: Sentences) -> Output:
        chex.assert_equal_shape_prefix(jax.tree.leaves(sentences), 1)
        video, memories, seconds, _ = jax.tree.map(lambda x: x[sentences.video], videos)
        mask = jnp.arange(sentences.words.shape[1]) < sentences.lengths[:, None]
        words, room = self.embed_words(sentences.words), sentences.room
        sentence = self.sentence_encoder(self.phrases(words, Live(mask, room)), mask, room)
        live = self.sentence_encoder.live_memory(sentence, room)
        summary = sentence.pooled.reshape(len(mask), -1)

        if self.config.queries == "dense":
            queries, query_mask = video.tokens * self.gate(summary)[:, None, None], video.mask
        elif self.config.queries == "learned":
            queries = jnp.tile(self.segment_queries.astype(self.dtype), (len(mask), 1, 1, 1))
            query_mask = jnp.ones(queries.shape[:3], bool)
        else:
            queries, query_mask = video.parts, video.part_mask
        for layer, memory in zip(self.decoder, memories, strict=True):
            queries = layer(queries, query_mask, memory, video.memory_mask, sentence.memory, live)

        queries, query_mask, video = _end_to_end((queries, query_mask, video))
        if videos.scene is None:
            return Output(self.slot_head(queries, query_mask), video, sentence, None)
        proposals = self.dense_head(queries, query_mask, masked_mean(words, mask), seconds)
        everything = _end_to_end(videos.chapters)
        rows = everything.tokens + videos.scene[:, None]
        return Output(
            proposals, video, sentence, self.presence_head(summary, rows, everything.mask)
        )

    def __call__(self, videos: Videos, sentences: Sentences) -> Output:
        return self.ground(self.encode(videos), sentences)
