"""Span arithmetic on the device: overlap, the candidates, and choosing among them."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# At each scale of the candidates, spans are up to this many strides long.
LONGEST = 16
# Spans drawn to stand for a distribution in `choose`.
SAMPLES = 192
# A span's worth is the share of the IoU thresholds in this range at which it would be a hit.
THRESHOLDS = (0.4, 0.8)


def generalized_iou(a: Array, b: Array) -> Array:
    """[..., 2] x [..., 2] -> [...]: IoU where spans overlap, and down to -1 as they part."""
    overlap = jnp.minimum(a[..., 1], b[..., 1]) - jnp.maximum(a[..., 0], b[..., 0])
    hull = jnp.maximum(a[..., 1], b[..., 1]) - jnp.minimum(a[..., 0], b[..., 0])
    return overlap / jnp.maximum(hull, 1e-9)


@functools.cache
def candidates(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """First row, last row + 1 and stride [C] of the spans that a dense head scores.

    Every span of up to 16 rows is one. Each doubling of the length doubles the stride of both
    ends, so there are under 24 for each row and any span has one within an IoU of about 0.9.
    """
    spans = []
    stride, shortest = 1, 1
    while (shortest - 1) * stride < rows:
        for length in range(shortest * stride, (LONGEST + 1) * stride, stride):
            starts = range(0, rows - length + stride, stride)
            spans += [(start, start + length, stride) for start in starts]
        stride, shortest = 2 * stride, LONGEST // 2 + 1
    first, end, strides = np.array(spans, np.int32).T
    return first, end, strides


def choose(spans: Array, log_probabilities: Array, count: int) -> tuple[Array, Array]:
    """The `count` spans that together are likeliest to hit the truth, and what each adds.

    The likeliest span is often not the best answer: a span in the middle of many fairly likely
    ones hits more often. So each choice is the span whose expected worth, beyond what the earlier
    choices already have, is highest. spans [C, 2], log_probabilities [C] -> [count, 2], [count].
    """
    chex.assert_shape(spans, (*log_probabilities.shape, 2))
    # Evenly spaced draws keep the table of overlaps small at any length. They come from a flatter
    # distribution, and are weighted back, so that unlikely spans are there for the later choices.
    flattened = jnp.cumsum(jax.nn.softmax(log_probabilities / 2))
    quantiles = (jnp.arange(SAMPLES) + 0.5) / SAMPLES * flattened[-1]
    drawn = jnp.searchsorted(flattened, quantiles)
    spans, weights = spans[drawn], jax.nn.softmax(log_probabilities[drawn] / 2)
    low, high = THRESHOLDS
    worth = jnp.clip((generalized_iou(spans[:, None], spans) - low) / (high - low), 0, 1)

    def next_span(covered: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        gains = (jnp.maximum(worth - covered, 0) * weights).sum(-1)
        best = gains.argmax()
        return jnp.maximum(covered, worth[best]), (spans[best], gains[best])

    return jax.lax.scan(next_span, jnp.zeros(SAMPLES), length=count)[1]
