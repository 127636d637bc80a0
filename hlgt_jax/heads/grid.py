"""The dense grid of candidate spans over videos of different lengths."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax.spans import candidates, per_candidate, span_groups


def shares(rows: Array | np.ndarray, lengths: Array) -> Array:
    """rows / lengths, but exactly 1 from the video's end on, whatever the division's rounding."""
    return jnp.where(rows >= lengths, 1.0, rows / lengths)


class SpanGrid:
    """For the rows of a mask [S, T]. A span that reaches past its video's end stops there."""

    def __init__(self, row_mask: Array) -> None:
        self._row_mask = row_mask
        self._first, end, self.strides = candidates(row_mask.shape[1])  # [C]
        self.lengths = jnp.maximum(row_mask.sum(-1, keepdims=True), 1)  # [S, 1] in rows
        self._stop = jnp.minimum(end, self.lengths)
        self.mask = end - self.strides < self.lengths  # [S, C]
        self.rows = jnp.maximum(self._stop - self._first, 1)  # [S, C] in each span
        sizes = np.array([group.length for group in span_groups(row_mask.shape[1])])
        self.group_lengths = shares(sizes, self.lengths)  # [S, groups] as shares of the video

    def spans(self, start_shift: Array | float = 0.0, end_shift: Array | float = 0.0) -> Array:
        """[S, C, 2] as shares of the video. The shifts are in rows."""
        ends = self._first + start_shift, self._stop + end_shift
        return jnp.stack([each / self.lengths for each in ends], -1)

    def gather(
        self, at_first: Array, at_last: Array, summed: Array, by_group: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Each span's values [?, S, C] at its first row, at its last, and summed over its rows.

        Those inputs are [?, S, T]. The last result is the value [S, groups] of the span's group.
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
