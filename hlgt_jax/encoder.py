"""HLGT's encoder (Sections III-B and III-C). A video and a sentence each go through one."""

import functools
import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from hlgt_jax.model_config import ModelConfig
from whenwhat_core.nn.layers import BlockConfig, Projections, TransformerBlock, gelu, sinusoids
from whenwhat_core.nn.masking import masked_mean, masked_softmax


class Encoding(NamedTuple):
    """B sequences of length L, which are videos of rows or sentences of words."""

    tokens: Array  # [B, L, D] each row's or word's local and global features
    mask: Array  # [B, L]
    parts: Array  # [B, J, D] the clips or phrases, as fused by Eq. 5
    part_mask: Array  # [B, J]
    pooled: Array  # [B, 2, D] Eqs. 12 and 13; [B, 1, D] with a level switched off
    memory: Array  # [B, ?, D] what the decoder attends to
    memory_mask: Array  # [B, ?]
    memory_spans: Array  # [B, ?, 2] the positions that each entry covers: first, and last + 1


class PhraseConvolution(nn.Module):
    """Section III-B: at each word, the maximum over convolutions of one, two and three words."""

    block: BlockConfig

    @nn.compact
    def __call__(self, words: Array, mask: Array) -> Array:
        chex.assert_shape(mask, words.shape[:2])
        words = jnp.where(mask[..., None], words, 0)
        names = ("unigram", "bigram", "trigram")
        scales = [self.block.convolution(0, n, name)(words) for n, name in enumerate(names)]
        return jnp.tanh(functools.reduce(jnp.maximum, scales))


class TemporalTransformer(nn.Module):
    """Eqs. 1 to 3: self-attention within each sequence of x [..., L, D]."""

    block: BlockConfig
    layers: int

    def setup(self) -> None:
        self.blocks = [TransformerBlock(self.block) for _ in range(self.layers)]
        self.norm = self.block.norm()

    def project(self, x: Array) -> Projections | None:
        """The first layer's queries, keys and values, which are the same in any clip."""
        return self.blocks[0].project(x) if self.blocks else None

    def __call__(self, x: Array, mask: Array, projected: Projections | None = None) -> Array:
        for block in self.blocks:
            x, projected = block(x, mask[..., None, :], projected), None
        return self.norm(x)


class Fusion(nn.Module):
    """Eqs. 4 and 5: [..., L, D] -> [..., D], by attention pooling with weights for each channel."""

    block: BlockConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        # Eq. 4's b2 is the same at every position, so it cancels in the softmax.
        first, second = self.block.dense(), self.block.dense(bias=False)
        weights = masked_softmax(second(gelu(first(x))), mask[..., None], axis=-2)
        return (weights * x).sum(-2).astype(x.dtype)


def sliding_chunks(x: Array, length: int, stride: int) -> Array:
    """[B, L, ...] -> [B, J, length, ...], with zeros past the end."""
    overlap = length // stride
    blocks = max(math.ceil(x.shape[1] / stride), overlap)
    padding = [(0, 0), (0, blocks * stride - x.shape[1])] + [(0, 0)] * (x.ndim - 2)
    x = jnp.pad(x, padding).reshape(len(x), blocks, stride, *x.shape[2:])
    count = blocks - overlap + 1
    return jnp.concatenate([x[:, shift : shift + count] for shift in range(overlap)], axis=2)


def chunk_masks(mask: Array, length: int, stride: int) -> tuple[Array, Array]:
    """The masks of `sliding_chunks`: of their positions [B, J, length], and of the chunks [B, J].

    A chunk is real if it reaches further than the one before, so padding never adds one:

        mask  1 1 1 1 1 0 0 0      length 4, stride 2
              1 1 1 1
                  1 1 1 0
                      0 0 0 0      holds only a row that the last one had
    """
    inside = sliding_chunks(mask, length, stride)
    real = inside[:, :, length - stride].at[:, 0].set(mask[:, 0])
    return inside & real[..., None], real


def merge_chunks(x: Array, inside: Array, stride: int, length: int) -> Array:
    """[B, J, W, D] -> [B, length, D]: each row's mean over the chunks that hold it."""
    overlap = x.shape[2] // stride

    def add_up(y: Array) -> Array:
        y = y.reshape(*y.shape[:2], overlap, stride, -1)
        total = sum(
            jnp.pad(y[:, :, shift], ((0, 0), (shift, overlap - 1 - shift), (0, 0), (0, 0)))
            for shift in range(overlap)
        )
        return jnp.reshape(total, (len(y), -1, y.shape[-1]))[:, :length]

    weights = inside[..., None].astype(x.dtype)
    return add_up(x * weights) / jnp.maximum(add_up(weights), 1)


class Encoder(nn.Module):
    config: ModelConfig
    block: BlockConfig
    part_length: int  # rows in a clip, or words in a phrase
    part_stride: int

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Encoding:
        chex.assert_shape(x, (*mask.shape, self.block.width))
        config, length = self.config, x.shape[1]
        temporal = TemporalTransformer(self.block, config.temporal_layers, name="temporal")
        fusion = Fusion(self.block, name="fusion")
        tokens, pooled = [], []
        parts, part_mask, projected = x, mask, None

        if config.local_level:
            inside_mask, part_mask = chunk_masks(mask, self.part_length, self.part_stride)
            projected = temporal.project(x)
            chunks, projected_chunks = jax.tree.map(
                lambda y: sliding_chunks(y, self.part_length, self.part_stride), (x, projected)
            )
            inside = temporal(chunks, inside_mask, projected_chunks)
            parts = fusion(inside, inside_mask)
            tokens.append(merge_chunks(inside, inside_mask, self.part_stride, length))
            local = TemporalTransformer(self.block, config.global_local_layers, name="local")
            context = local(parts + self._positions(parts), part_mask)  # Eqs. 6 and 7
            pooled.append(masked_mean(context, part_mask))  # Eqs. 8 and 9

        if config.global_level:
            if not config.share_temporal:
                temporal = TemporalTransformer(self.block, config.temporal_layers, name="unshared")
                projected = None
            if not config.share_fusion:
                fusion = Fusion(self.block, name="unshared_fusion")
            tokens.append(temporal(x, mask, projected))
            whole = fusion(tokens[-1], mask)[:, None]
            if not config.local_level:
                parts = context = tokens[-1]
            for layer in range(config.global_local_layers):  # Eqs. 10 and 11
                block = TransformerBlock(self.block, name=f"global_{layer}")
                whole = block(whole, part_mask[:, None], block.project_keys_values(context))
            pooled.append(whole[:, 0])

        merged = jnp.stack(tokens or [x]).mean(0)
        vectors = jnp.stack(pooled or [masked_mean(x, mask)], axis=1)  # Eqs. 12 and 13
        if config.skip and tokens:
            depth = self.param("depth", nn.initializers.constant(0.2), ()).astype(x.dtype)
            merged = 0.5 * x + depth * merged
            vectors = 0.5 * masked_mean(x, mask)[:, None] + depth * vectors

        memory = [_memory(vectors, jnp.ones(vectors.shape[:2], bool), length, 0)]
        if config.memory == "tokens":
            memory.append(_memory(merged + self._positions(merged), mask, 1, 1))
            if config.local_level:
                memory.append(_memory(context, part_mask, self.part_length, self.part_stride))
        joined = (jnp.concatenate(each, axis=1) for each in zip(*memory, strict=True))
        return Encoding(merged, mask, parts, part_mask, vectors, *joined)

    def _positions(self, x: Array) -> Array:
        return sinusoids(jnp.arange(x.shape[1]), self.block.width).astype(x.dtype)


def _memory(entries: Array, mask: Array, length: int, stride: int) -> tuple[Array, Array, Array]:
    """Adds the spans of entries that each cover `length` positions, and start `stride` apart."""
    spans = jnp.arange(mask.shape[1])[:, None] * stride + jnp.array([0, length])
    return entries, mask, jnp.broadcast_to(spans, (*mask.shape, 2))
