"""Span arithmetic on the device: overlap, the candidates, and choosing among them."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# At each scale of the candidates, spans are up to this many strides long.
LONGEST = 16
# Spans drawn to stand for a distribution in `choose`.
SAMPLES = 192
# A span's worth is the share of the IoU thresholds in this range at which it would be a hit.
THRESHOLDS = (0.4, 0.8)
# A span's score is its probability of overlapping the truth by this IoU.
HIT = 0.5


def generalized_iou(a: Array, b: Array) -> Array:
    """[..., 2] x [..., 2] -> [...]: the IoU if spans overlap, and down to -1 if they are apart."""
    overlap = jnp.minimum(a[..., 1], b[..., 1]) - jnp.maximum(a[..., 0], b[..., 0])
    hull = jnp.maximum(a[..., 1], b[..., 1]) - jnp.minimum(a[..., 0], b[..., 0])
    return overlap / jnp.maximum(hull, 1e-9)


def gaussian_basis(x: ArrayLike, low: float, high: float, count: int) -> Array:
    """[...] -> [..., count]: overlapping Gaussians, whose weighted sums are smooth in x."""
    position = (jnp.clip(x, low, high) - low) / (high - low) * (count - 1)
    return jnp.exp(-0.5 * (position[..., None] - jnp.arange(count)) ** 2)


class SpanGroup(NamedTuple):
    """The candidate spans of one length. They start at row 0, at row `stride`, and so on."""

    length: int
    stride: int
    number: int


def span_groups(rows: int) -> list[SpanGroup]:
    """The spans that a dense head scores. The last of a group may reach past the end.

    Every span of up to 16 rows is one. Each doubling of the length doubles the stride of both
    ends, so there are under 24 for each row and any span has one within an IoU of about 0.9.
    """
    found = []
    stride, shortest = 1, 1
    while (shortest - 1) * stride < rows:
        for length in range(shortest * stride, (LONGEST + 1) * stride, stride):
            found.append(SpanGroup(length, stride, len(range(0, rows - length + stride, stride))))
        stride, shortest = 2 * stride, LONGEST // 2 + 1
    return [group for group in found if group.number]


def candidates(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """First row, last row + 1 and stride [C] of all the groups' spans."""
    length, stride, number = np.array(span_groups(rows), np.int32).T
    first = np.concatenate([np.arange(each, dtype=np.int32) for each in number]) * stride.repeat(
        number
    )
    return first, first + length.repeat(number), stride.repeat(number)


@jax.jit
def per_candidate(starts: Array, ends: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Each candidate's value [..., C] at its first row, at its last row and for its group.

    `starts` and `ends` are [..., T], and `sizes` has a value for each group.
    """
    groups = span_groups(starts.shape[-1])
    ends = jnp.pad(ends, [(0, 0)] * (ends.ndim - 1) + [(0, groups[-1].stride)], mode="edge")

    def every(x: Array, first: int, group: SpanGroup) -> Array:
        return jax.lax.slice_in_dim(
            x, first, first + (group.number - 1) * group.stride + 1, group.stride, -1
        )

    return (
        jnp.concatenate([every(starts, 0, group) for group in groups], -1),
        jnp.concatenate([every(ends, group.length - 1, group) for group in groups], -1),
        jnp.concatenate(
            [sizes[..., n : n + 1].repeat(group.number, -1) for n, group in enumerate(groups)], -1
        ),
    )


def choose(spans: Array, log_probabilities: Array, count: int) -> tuple[Array, Array]:
    """The `count` spans that together are likeliest to hit the truth, and the chance of each.

    This is minimum-risk decoding. A span in the middle of many fairly likely ones hits more often
    than the single likeliest one. Each choice adds the most expected worth to the earlier choices,
    among the spans that are no likelier to hit than the previous one. The chance is 0 once no span
    adds anything. spans [C, 2], log_probabilities [C] -> [count, 2], [count].
    """
    chex.assert_shape(spans, (*log_probabilities.shape, 2))
    # Systematic importance sampling keeps the table of overlaps small at any length. The proposal
    # distribution is flatter, so that unlikely spans are there for the later choices.
    flattened = jnp.cumsum(jax.nn.softmax(log_probabilities / 2))
    quantiles = (jnp.arange(SAMPLES) + 0.5) / SAMPLES * flattened[-1]
    drawn = jnp.searchsorted(flattened, quantiles)
    spans, weights = spans[drawn], jax.nn.softmax(log_probabilities[drawn] / 2)
    low, high = THRESHOLDS
    overlaps = generalized_iou(spans[:, None], spans)
    worth = jnp.clip((overlaps - low) / (high - low), 0, 1)
    chances = jnp.where(overlaps >= HIT, weights, 0).sum(-1)

    def next_span(so_far: tuple[Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        covered, last_chance = so_far
        gains = (jnp.maximum(worth - covered, 0) * weights).sum(-1) * (chances <= last_chance)
        best = gains.argmax()
        chance = jnp.where(gains[best] > 0, chances[best], 0)
        return (jnp.maximum(covered, worth[best]), chance), (spans[best], chance)

    return jax.lax.scan(next_span, (jnp.zeros(SAMPLES), jnp.float32(2)), length=count)[1]
