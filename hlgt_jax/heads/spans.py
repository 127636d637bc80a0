"""Span arithmetic on the device: overlap, the grid of candidates, and choosing among them."""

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


def shares(rows: Array | np.ndarray, lengths: Array) -> Array:
    """rows / lengths, but exactly 1 from the video's end on, whatever the division's rounding."""
    return jnp.where(rows >= lengths, 1.0, rows / lengths)


class SpanGrid:
    """The candidate spans over the rows of a mask [S, T]. None reaches past its video's end."""

    def __init__(self, row_mask: Array) -> None:
        self._row_mask = row_mask
        self.first, end, self.strides = candidates(row_mask.shape[1])  # [C]
        self.lengths = jnp.maximum(row_mask.sum(-1, keepdims=True), 1)  # [S, 1] in rows
        self.stop = jnp.minimum(end, self.lengths)
        self.mask = end - self.strides < self.lengths  # [S, C]
        self.rows = jnp.maximum(self.stop - self.first, 1)  # [S, C] in each span
        sizes = np.array([group.length for group in span_groups(row_mask.shape[1])])
        self.group_lengths = shares(sizes, self.lengths)  # [S, groups] as shares of the video

    def spans(self, start_shift: Array | float = 0.0, end_shift: Array | float = 0.0) -> Array:
        """[S, C, 2] as shares of the video. The shifts are in rows."""
        ends = self.first + start_shift, self.stop + end_shift
        return jnp.stack([each / self.lengths for each in ends], -1)

    def at_ends(self, values: Array) -> Array:
        """[S, T + 1] at each edge -> [S, C]: the sum of the values at each span's two ends."""
        return values[:, self.first] + jnp.take_along_axis(values, self.stop, axis=1)

    def sum_inside(self, values: Array) -> Array:
        """[S, T] for each row -> [S, C]: the sum over each span's rows."""
        running = jnp.pad(jnp.cumsum(values, axis=1), [(0, 0), (1, 0)])
        return jnp.take_along_axis(running, self.stop, axis=1) - running[:, self.first]

    def gather(
        self, at_first: Array, at_last: Array, summed: Array, by_group: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Each span's values [?, S, C] at its first row, at its last, and summed over its rows.

        Those inputs are [?, S, T]. The last result is the value [S, groups] of the span's group.
        This uses slices and not indexing, so that its gradient needs no scatter.
        """
        count, summed = len(summed), jnp.where(self._row_mask, summed, 0)
        running = jnp.cumsum(summed, axis=-1)
        starts, ends = (
            jnp.concatenate([running - summed, at_first]),
            jnp.concatenate([running, at_last]),
        )
        # Padding repeats the last row.
        is_last = jnp.arange(self._row_mask.shape[1]) == self.lengths - 1
        ends = jnp.where(self._row_mask, ends, jnp.where(is_last, ends, 0).sum(-1, keepdims=True))
        starts, ends, by_group = per_candidate(starts, ends, by_group)
        return starts[count:], ends[count:], ends[:count] - starts[:count], by_group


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
