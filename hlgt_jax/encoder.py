"""HLGT's encoder (Sections III-B and III-C). A video and a sentence each go through one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from hlgt_jax.config import ModelConfig
from whenwhat_core.live import UNLIMITED, Live
from whenwhat_core.nn.layers import (
    BlockConfig,
    TransformerBlock,
    gelu,
    masked_exp,
    masked_mean,
    sinusoids,
)


class Encoding(NamedTuple):
    """B sequences of length L, which are videos of rows or sentences of words."""

    tokens: Array  # [B, L, D] each row's or word's local and global features
    mask: Array  # [B, L]
    parts: Array  # [B, J, D] the clips or phrases, as fused by Eq. 5
    part_mask: Array  # [B, J]
    pooled: Array  # [B, 2, D] Eqs. 12 and 13; [B, 1, D] with a level switched off
    memory: Array  # [B, ?, D] what the decoder attends to
    memory_mask: Array  # [B, ?]


class PhraseConvolution(nn.Module):
    """Section III-B: at each word, the strongest of the phrases of one to three words."""

    block: BlockConfig

    @nn.compact
    def __call__(self, words: Array, live: Live) -> Array:
        chex.assert_shape(live.mask, words.shape[:2])
        length = words.shape[1]
        padded = jnp.pad(jnp.where(live.mask[..., None], words, 0), ((0, 0), (0, 2), (0, 0)))
        return live.only(self._strongest, *(padded[:, n : n + length] for n in range(3)))

    def _strongest(self, *shifted: Array) -> Array:
        # As products, since XLA's convolutions have slow gradients on a CPU.
        scales = [self.block.dense()(jnp.concatenate(shifted[:size], -1)) for size in (1, 2, 3)]
        return jnp.tanh(jnp.maximum(jnp.maximum(scales[0], scales[1]), scales[2]))


class TemporalTransformer(nn.Module):
    """Eqs. 1 to 3, over the last axis but one."""

    block: BlockConfig
    layers: int

    def setup(self) -> None:
        self.blocks = [TransformerBlock(self.block) for _ in range(self.layers)]
        self.norm = self.block.norm()

    def project(self, x: Array, live: Live) -> tuple[Array, ...]:
        """The first layer's work on each row alone, which clips and the whole sequence share."""
        return self.blocks[0].project(x, live) if self.blocks else (x,)

    def __call__(self, projected: Sequence[Array], live: Live) -> Array:
        mask = live.mask[..., None, :]
        x = self.blocks[0].finish(projected, mask, live) if self.blocks else projected[0]
        for block in self.blocks[1:]:
            x = block(x, mask, live=live)
        return self.norm(x)


class Fusion(nn.Module):
    """Eqs. 4 and 5: [..., L, D] -> [..., D], with each channel weighting the sequence its way."""

    block: BlockConfig

    @nn.compact
    def __call__(self, x: Array, live: Live) -> Array:
        # Eq. 4's b2 is the same at every place, so it cancels in the softmax.
        first, second = self.block.dense(), self.block.dense(bias=False)
        logits = live.only(lambda y: second(gelu(first(y))), x)
        weights = masked_exp(logits, live.mask[..., None], axis=-2)
        return ((weights * x).sum(-2) / weights.sum(-2)).astype(x.dtype)


def windows(x: Array, length: int, stride: int) -> Array:
    """[B, L, ...] -> [B, J, length, ...], with zeros past the end."""
    overlap = length // stride
    blocks = max(math.ceil(x.shape[1] / stride), overlap)
    padding = [(0, 0), (0, blocks * stride - x.shape[1])] + [(0, 0)] * (x.ndim - 2)
    x = jnp.pad(x, padding).reshape(len(x), blocks, stride, *x.shape[2:])
    count = blocks - overlap + 1
    return jnp.concatenate([x[:, shift : shift + count] for shift in range(overlap)], axis=2)


def window_masks(mask: Array, length: int, stride: int) -> tuple[Array, Array]:
    """Which places [B, J, length] and which windows [B, J] count.

    A window counts if it reaches further than the one before, so padding never adds one:

        mask  1 1 1 1 1 0 0 0      length 4, stride 2
              1 1 1 1
                  1 1 1 0
                      0 0 0 0      holds only a row that the last one had
    """
    places = windows(mask, length, stride)
    counts = places[:, :, length - stride].at[:, 0].set(mask[:, 0])
    return places & counts[..., None], counts


def merge_windows(x: Array, places: Array, stride: int, length: int) -> Array:
    """[B, J, W, D] -> [B, length, D]: each row's mean over the windows that hold it."""
    overlap = x.shape[2] // stride

    def add_up(y: Array) -> Array:
        y = y.reshape(*y.shape[:2], overlap, stride, -1)
        total = sum(
            jnp.pad(y[:, :, shift], ((0, 0), (shift, overlap - 1 - shift), (0, 0), (0, 0)))
            for shift in range(overlap)
        )
        return jnp.reshape(total, (len(y), -1, y.shape[-1]))[:, :length]

    weights = places[..., None].astype(x.dtype)
    return add_up(x * weights) / jnp.maximum(add_up(weights), 1)


class Encoder(nn.Module):
    config: ModelConfig
    block: BlockConfig
    window: int
    stride: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, room: float = UNLIMITED) -> Encoding:
        """`room` is as in `Live`, for the rows that `mask` keeps."""
        chex.assert_shape(x, (*mask.shape, self.block.width))
        config, length = self.config, x.shape[1]
        temporal = TemporalTransformer(self.block, config.temporal_layers, name="temporal")
        fusion = Fusion(self.block, name="fusion")
        tokens, pooled = [], []

        rows = Live(mask, room)
        parts, live_parts = x, rows
        shared = config.local_level or (config.global_level and config.share_temporal)
        projected = temporal.project(x, rows) if shared else ()
        if config.local_level:
            places, part_mask = window_masks(mask, self.window, self.stride)
            within = Live(places, room * self.window / self.stride)
            live_parts = Live(part_mask, self._room_for_parts(room, len(x)))
            inside = temporal([windows(y, self.window, self.stride) for y in projected], within)
            parts = fusion(inside, within)
            tokens.append(merge_windows(inside, places, self.stride, length))
            context = parts + self._positions(parts)  # Eqs. 6 and 7
            local = TemporalTransformer(self.block, config.global_local_layers, name="local")
            context = local(local.project(context, live_parts), live_parts)
            pooled.append(masked_mean(context, part_mask))  # Eqs. 8 and 9

        if config.global_level:
            if not config.share_temporal:
                temporal = TemporalTransformer(self.block, config.temporal_layers, name="unshared")
                projected = temporal.project(x, rows)
            if not config.share_fusion:
                fusion = Fusion(self.block, name="unshared_fusion")
            tokens.append(temporal(projected, rows))
            whole = fusion(tokens[-1], rows)[:, None]
            if not config.local_level:
                parts = context = tokens[-1]
            for layer in range(config.global_local_layers):  # Eqs. 10 and 11
                block = TransformerBlock(self.block, name=f"global_{layer}")
                whole = block(whole, live_parts.mask[:, None], block.remember(context, live_parts))
            pooled.append(whole[:, 0])

        merged = jnp.stack(tokens or [x]).mean(0)
        vectors = jnp.stack(pooled or [masked_mean(x, mask)], axis=1)  # Eqs. 12 and 13
        if config.skip and tokens:
            depth = self.param("depth", nn.initializers.constant(0.2), ()).astype(x.dtype)
            merged = 0.5 * x + depth * merged
            vectors = 0.5 * masked_mean(x, mask)[:, None] + depth * vectors
        memory = [(vectors, jnp.ones(vectors.shape[:2], bool))]
        if config.memory == "tokens":
            memory.append((merged + self._positions(merged), mask))
            if config.local_level:
                memory.append((context, part_mask))
        sequences, masks = (jnp.concatenate(each, axis=1) for each in zip(*memory, strict=True))
        return Encoding(merged, mask, parts, live_parts.mask, vectors, sequences, masks)

    def _room_for_parts(self, room: float, sequences: int) -> float:
        return room / self.stride + sequences

    def live_memory(self, encoding: Encoding, room: float) -> Live:
        """For an encoding that had that `room`."""
        count, vectors = encoding.pooled.shape[:2]
        return Live(
            encoding.memory_mask, count * vectors + room + self._room_for_parts(room, count)
        )

    def _positions(self, x: Array) -> Array:
        return sinusoids(jnp.arange(x.shape[1]), self.block.width).astype(x.dtype)
