"""HLGT as a whole (the paper's Figure 2): encode a video once, then ground sentences in it."""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from hlgt_jax.decoder import ParallelDecoderLayer
from hlgt_jax.embeddings import FeatureEmbedding, WordEmbedding
from hlgt_jax.encoder import Encoder, Encoding, PhraseConvolution, sliding_chunks
from hlgt_jax.heads import head_for
from hlgt_jax.heads.base import Context, Ranking
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model_config import ModelConfig
from whenwhat_core.nn.layers import BlockConfig, KeyValues, take


class EncodedVideos(NamedTuple):
    chapters: Encoding  # each array is [V, P, ...]
    memories: list[KeyValues]  # one for each decoder layer
    seconds: Array  # [V]
    summaries: chex.ArrayTree  # [V, ...] from `Head.summarize`


class Output(NamedTuple):
    proposals: chex.ArrayTree  # in the head's own form, for its loss and its ranking
    video: Encoding  # of each sentence's video, with its chapters end to end
    sentence: Encoding


def join_chapters[T](chapters: T) -> T:
    """[B, P, L, ...] -> [B, P x L, ...]"""
    return jax.tree.map(lambda x: x.reshape(len(x), -1, *x.shape[3:]), chapters)


class HLGT(nn.Module):
    config: ModelConfig
    vocabulary_size: int = 0  # needed only if the words are ids, not vectors
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        block = BlockConfig(
            width=config.width,
            heads=config.heads,
            hidden=config.expansion * config.width,
            dropout=config.dropout,
            branch_scale=config.branch_scale,
            dtype=self.dtype,
        )
        self.embed_features = FeatureEmbedding(config, block)
        self.embed_words = WordEmbedding(config, block, self.vocabulary_size)
        self.phrases = PhraseConvolution(block)
        self.video_encoder = Encoder(config, block, config.clip_length, config.clip_stride)
        self.sentence_encoder = Encoder(config, block, config.phrase_length, config.phrase_stride)
        self.decoder = [ParallelDecoderLayer(block) for _ in range(config.decoder_layers)]
        self.head = head_for(config)(config, block)

    def encode(self, videos: Videos) -> EncodedVideos:
        """All the work that does not depend on a sentence."""
        chex.assert_rank(videos, [3, 1, 1])
        count, length = videos.features.shape[:2]
        mask = jnp.arange(length) < videos.lengths[:, None]
        rows = self.embed_features(videos.features, mask)
        size = min(self.config.chapter, length)
        cut = (sliding_chunks(x, size, size).reshape(-1, size, *x.shape[2:]) for x in (rows, mask))
        chapters = jax.tree.map(
            lambda x: x.reshape(count, -1, *x.shape[1:]), self.video_encoder(*cut)
        )
        memories = [layer.project_video(chapters.memory) for layer in self.decoder]
        features = join_chapters(sliding_chunks(videos.features, size, size))
        summaries = self.head.summarize(features, join_chapters(chapters.mask))
        return EncodedVideos(chapters, memories, videos.seconds, summaries)

    def encode_sentences(self, sentences: Sentences) -> tuple[Array, Encoding]:
        """The word vectors [S, N, E], and their encoding."""
        mask = jnp.arange(sentences.words.shape[1]) < sentences.lengths[:, None]
        words = self.embed_words(sentences.words)
        return words, self.sentence_encoder(self.phrases(words, mask), mask)

    def ground(self, videos: EncodedVideos, sentences: Sentences) -> Output:
        chex.assert_equal_shape_prefix(jax.tree.leaves(sentences), 1)
        own = sentences.video
        video, memories = jax.tree.map(lambda x: take(x, own), (videos.chapters, videos.memories))
        words, sentence = self.encode_sentences(sentences)

        everything = join_chapters(videos.chapters)
        context = Context(
            words,
            sentences,
            sentence,
            video,
            everything,
            own,
            videos.seconds,
            videos.summaries,
        )
        queries = self.head.queries(context)
        for layer, memory in zip(self.decoder, memories, strict=True):
            queries = layer(queries, memory, sentence)

        decoded, query_mask = (
            jnp.broadcast_to(x, (len(own), *x.shape[1:]))
            for x in join_chapters((queries.values, queries.mask))
        )
        return Output(self.head(decoded, query_mask, context), join_chapters(video), sentence)

    def __call__(self, videos: Videos, sentences: Sentences) -> Output:
        return self.ground(self.encode(videos), sentences)


def rank(output: Output, config: ModelConfig) -> Ranking:
    """Each sentence's best spans, as shares of its video. The scores are not calibrated."""
    return head_for(config).rank([output.proposals], [config.evidence_weight])
