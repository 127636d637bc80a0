"""From the decoder's output to spans: the paper's slots (Section III-E), or dense candidates."""

import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax.spans import candidates, per_candidate, runs
from whenwhat_core.nn.layers import MASKED, BlockConfig, gelu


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
    def __call__(self, sentence: Array, edges: Array, seconds: Array) -> tuple[Array, Array, Array]:
        """Logits for a span to start and to end at edges [S, T + 1], and to last seconds [S, ?]."""
        weights = self.block.dense(9 + 9 + 20)(sentence).astype(jnp.float32)
        start, end, length = jnp.split(weights[:, None], [9, 18], axis=-1)
        places = bumps(edges, 0, 1, 8)
        return (
            (places * start[..., 1:]).sum(-1) + (edges == 0) * start[..., 0],
            (places * end[..., 1:]).sum(-1) + (edges == 1) * end[..., 0],
            (bumps(jnp.log2(seconds.clip(0.5)), -1, 9, 20) * length).sum(-1),
        )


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
        sizes = np.array([run.length for run in runs(mask.shape[1])])
        lengths = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        edges = _shares(jnp.arange(mask.shape[1] + 1), lengths)
        lasting = _shares(sizes, lengths) * seconds[:, None]
        prior_start, prior_end, prior_size = Prior(self.block)(sentence, edges, lasting)

        # All that a span takes from its first row, and from its last: [4, S, T].
        inside = jnp.where(mask, scores[..., 2], 0)
        running = jnp.cumsum(inside, axis=1)
        starts = jnp.stack([scores[..., 0], running - inside, prior_start[:, :-1], shifts[..., 0]])
        ends = jnp.stack([scores[..., 1], running, prior_end[:, 1:], shifts[..., 1]])
        # Padding repeats the last row, so that a span past the end reads as one that ends there.
        is_last = jnp.arange(mask.shape[1]) == lengths - 1
        ends = jnp.where(mask, ends, jnp.where(is_last, ends, 0).sum(-1, keepdims=True))
        starts, ends, prior_size = per_candidate(starts, ends, prior_size)

        valid, stop = end - stride < lengths, jnp.minimum(end, lengths)
        mean_inside = (ends[1] - starts[1]) / jnp.maximum(stop - first, 1)
        return Candidates(
            grid=jnp.stack([first / lengths, stop / lengths], -1),
            spans=jnp.stack([first + starts[3], stop + ends[3]], -1) / lengths[..., None],
            mask=valid,
            prior=jax.nn.log_softmax(jnp.where(valid, starts[2] + ends[2] + prior_size, MASKED)),
            evidence=jnp.where(valid, starts[0] + ends[0] + mean_inside, 0),
            relevance=extras[..., 2],
            row_mask=mask,
        )


def _shares(rows: Array | np.ndarray, lengths: Array) -> Array:
    """Exactly 1 from the video's end on, which a division by way of the reciprocal may miss."""
    return jnp.where(rows >= lengths, 1.0, rows / lengths)


class PresenceHead(nn.Module):
    """Logits [S, V] of each sentence happening in each video at all.

    It reads the encoders and not the decoder, so every other video of a pack is a free negative.
    """

    block: BlockConfig

    @nn.compact
    def __call__(self, sentence: Array, rows: Array, mask: Array) -> Array:
        query = self.block.dense()(sentence) * self.block.width**-0.5
        matches = jnp.einsum("sd,vtd->svt", query, rows).astype(jnp.float32)
        # Any one row can show it. The offset starts a video of 30 rows out at even odds.
        return jax.nn.logsumexp(jnp.where(mask, matches, MASKED), -1) - math.log(30)
