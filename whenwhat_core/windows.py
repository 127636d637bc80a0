"""Short sliding windows over a video's rows. Each function takes NumPy or JAX arrays alike."""

from typing import Any


def sums_beside_edges(rows: Any, reach: int) -> tuple[Any, Any]:
    """[..., T, F] -> two of [..., T + 1, F]: the sums of `reach` rows before and after each edge.

    Edge i lies just before row i. Rows beyond the video's ends count as zeros. The *novelty* at an
    edge is a distance between its two sums.
    """
    xp, edges = rows.__array_namespace__(), rows.shape[-2] + 1
    padded = xp.pad(rows, [(0, 0)] * (rows.ndim - 2) + [(reach, reach), (0, 0)])
    sums: Any = sum(padded[..., first : first + edges + reach, :] for first in range(reach))
    return sums[..., :edges, :], sums[..., reach:, :]


def smooth(values: Any, mask: Any = True, axis: int = -1) -> Any:
    """The mean of each value and its two neighbours in time, since one row may match by chance.

    Values where the mask is False are left out of the means. The mask broadcasts against `values`.
    """
    xp = values.__array_namespace__()

    def sum_of_three(x: Any) -> Any:
        padded = xp.pad(
            xp.moveaxis(xp.where(mask, x, 0), axis, 0), [(1, 1)] + [(0, 0)] * (x.ndim - 1)
        )
        return xp.moveaxis(padded[:-2] + padded[1:-1] + padded[2:], 0, axis)

    return sum_of_three(values) / sum_of_three(xp.ones_like(values)).clip(1)
