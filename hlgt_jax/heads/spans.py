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


class Scale(NamedTuple):
    """Candidate spans: each of `lengths`, from row 0, from row `stride`, and so on."""

    stride: int
    lengths: range  # in strides
    starts: int  # how many there are


def scales(rows: int) -> list[Scale]:
    """The spans that a dense head scores. Some reach past the end, and `SpanGrid` masks those.

    Every span of up to 16 rows is one. Each doubling of the length doubles the stride of both
    ends, so there are about 24 for each row and any span has one within an IoU of about 0.9.
    """
    found = []
    stride, shortest = 1, 1
    while shortest <= (strides := -(-rows // stride)):
        lengths = range(shortest, min(LONGEST, strides) + 1)
        found.append(Scale(stride, lengths, strides - shortest + 1))
        stride, shortest = 2 * stride, LONGEST // 2 + 1
    return found


def candidates(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """First row, last row + 1 and stride [C] of the spans, by scale, length and start."""
    found = []
    for stride, lengths, starts in scales(rows):
        first, length = np.meshgrid(range(starts), lengths)
        found.append(stride * np.stack([first, first + length, np.ones_like(first)]).reshape(3, -1))
    return tuple(np.hstack(found).astype(np.int32))


def _shifted(x: Array, count: int, width: int) -> Array:
    """[..., N] -> [..., count, width]: line n starts at x[n]. Past the end, the last value repeats.

    Copies of x lie end to end, and are cut into lines that are one longer than a copy.
    """
    leading, size = x.shape[:-1], count + width
    x = jnp.pad(x, [*[(0, 0)] * len(leading), (0, size - x.shape[-1])], mode="edge")
    copies = jnp.tile(x, count + 1)[..., : count * (size + 1)]
    return copies.reshape(*leading, count, size + 1)[..., :width]


@jax.jit
def per_candidate(starts: Array, ends: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Each candidate's value [..., C] at its first row, at its last row and for its length.

    `starts` and `ends` are [..., T], and `sizes` has a value for each length of each scale.
    """
    found, done, every = [], 0, scales(starts.shape[-1])
    ends = jnp.pad(ends, [(0, 0)] * (ends.ndim - 1) + [(0, every[-1].stride)], mode="edge")
    for stride, lengths, number in every:
        count = len(lengths)
        first = jax.lax.slice_in_dim(starts, 0, (number - 1) * stride + 1, stride, -1)
        last = jax.lax.slice_in_dim(ends, lengths[0] * stride - 1, None, stride, -1)[..., :number]
        found.append(
            (
                jnp.tile(first, count),
                _shifted(last, count, number).reshape(*ends.shape[:-1], -1),
                sizes[..., done : (done := done + count)].repeat(number, -1),
            )
        )
    first, last, size = (jnp.concatenate(each, -1) for each in zip(*found, strict=True))
    return first, last, size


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
        sizes = np.array(
            [n * each.stride for each in scales(row_mask.shape[1]) for n in each.lengths]
        )
        self.span_lengths = shares(sizes, self.lengths)  # [S, L] each one, as a share of the video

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
        self, at_first: Array, at_last: Array, summed: Array, by_length: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Each span's values [?, S, C] at its first row, at its last, and summed over its rows.

        Those inputs are [?, S, T]. The last result is the value [S, L] of the span's length.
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
        starts, ends, by_length = per_candidate(starts, ends, by_length)
        return starts[count:], ends[count:], ends[:count] - starts[:count], by_length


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
