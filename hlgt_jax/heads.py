"""From the decoder's output to spans: the paper's slots (Section III-E), or dense candidates."""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from hlgt_jax.spans import candidates
from whenwhat_core.layers import MASKED, BlockConfig, gelu


class Slots(NamedTuple):
    spans: Array  # [S, M, 2]
    logits: Array  # [S, M] of the confidences
    mask: Array  # [S, M]


class Candidates(NamedTuple):
    grid: Array  # [S, C, 2] on the rows' edges
    spans: Array  # [S, C, 2] the same, refined
    mask: Array  # [S, C]
    prior: Array  # [S, C] logits from the sentence alone
    evidence: Array  # [S, C] what the video adds to them
    relevance: Array  # [S, T] logits of a row being inside the moment
    row_mask: Array  # [S, T]


class SlotHead(nn.Module):
    """A span and a confidence from each segment query."""

    block: BlockConfig

    @nn.compact
    def __call__(self, queries: Array, mask: Array) -> Slots:
        hidden = gelu(self.block.dense()(self.block.norm()(queries)))
        outputs = self.block.dense(3)(hidden).astype(jnp.float32)
        # A length, and a share of the time that it leaves, can only be a span inside the video.
        length = nn.sigmoid(outputs[..., 0])
        start = nn.sigmoid(outputs[..., 1]) * (1 - length)
        return Slots(jnp.stack([start, start + length], -1), outputs[..., 2], mask)


def bumps(x: Array, low: float, high: float, count: int) -> Array:
    """[...] -> [..., count]: overlapping Gaussians, whose weighted sums are smooth in x."""
    position = (jnp.clip(x, low, high) - low) / (high - low) * (count - 1)
    return jnp.exp(-0.5 * (position[..., None] - jnp.arange(count)) ** 2)


class Prior(nn.Module):
    """Where such a sentence tends to be, and how long it tends to last, whatever the video."""

    block: BlockConfig

    @nn.compact
    def __call__(self, sentence: Array, spans: Array, seconds: Array) -> Array:
        """sentence [S, D], spans [S, C, 2], seconds [S] -> [S, C]."""
        start, end = spans[..., 0], spans[..., 1]
        length = jnp.log2(jnp.maximum((end - start) * seconds[:, None], 0.5))
        basis = [bumps(start, 0, 1, 8), bumps(end, 0, 1, 8), bumps(length, -1, 9, 20)]
        edges = jnp.stack([start == 0, end == 1], -1)
        features = jnp.concatenate([*basis, edges], -1)
        weights = self.block.dense(features.shape[-1])(sentence).astype(jnp.float32)
        return (features * weights[:, None]).sum(-1)


class DenseHead(nn.Module):
    """Scores each candidate span by its start, its end and the mean over its inside."""

    block: BlockConfig

    @nn.compact
    def __call__(self, rows: Array, mask: Array, sentence: Array, seconds: Array) -> Candidates:
        chex.assert_shape(rows, (*mask.shape, self.block.width))
        # A boundary shows in the rows on both sides of it: a convolution of width 3.
        padded = jnp.pad(jnp.where(mask[..., None], rows, 0), ((0, 0), (1, 1), (0, 0)))
        around = jnp.concatenate([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1)
        rows = rows + self.block.branch_output()(gelu(self.block.dense()(around)))
        # A bias in the three scores would cancel in the softmax over spans.
        scores = self.block.dense(3, bias=False)(rows).astype(jnp.float32)
        extras = self.block.dense(3)(rows).astype(jnp.float32)
        shifts = jnp.tanh(extras[..., :2]) / 2  # of a start and of an end, in rows

        first, end, stride = candidates(mask.shape[1])
        lengths = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        valid = end - stride < lengths
        # Padding repeats the last row, so that a span past the end reads as one that ends there.
        running = jnp.cumsum(jnp.where(mask, scores[..., 2], 0), axis=1)
        ending = jnp.stack([scores[..., 1], shifts[..., 1]], -1)
        final = jnp.take_along_axis(ending, lengths[..., None] - 1, axis=1)
        ending = jnp.where(mask[..., None], ending, final)
        last = end.clip(max=mask.shape[1]) - 1
        stop = jnp.minimum(end, lengths)
        inside = running[:, last] - jnp.pad(running, ((0, 0), (1, 0)))[:, first]
        evidence = scores[:, first, 0] + ending[:, last, 0] + inside / jnp.maximum(stop - first, 1)

        edges = jnp.stack(jnp.broadcast_arrays(first, stop), -1)
        moved = edges + jnp.stack([shifts[:, first, 0], ending[:, last, 1]], -1)
        grid = jnp.where(edges == lengths[..., None], 1.0, edges / lengths[..., None])
        prior = Prior(self.block)(sentence, grid, seconds)
        return Candidates(
            grid=grid,
            spans=moved / lengths[..., None],
            mask=valid,
            prior=jax.nn.log_softmax(jnp.where(valid, prior, MASKED)),
            evidence=jnp.where(valid, evidence, 0),
            relevance=extras[..., 2],
            row_mask=mask,
        )
