import jax.numpy as jnp
import numpy as np
import pytest

from whenwhat_core.windows import smooth, sums_beside_edges

pytestmark = pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])


def test_the_sums_beside_each_edge_stop_at_the_videos_ends(xp):
    before, after = sums_beside_edges(xp.array([[1], [2], [4]]), 2)
    assert before[:, 0].tolist() == [0, 1, 3, 6] and after[:, 0].tolist() == [3, 6, 4, 0]


def test_smoothing_averages_the_neighbours_that_exist(xp):
    values = xp.array([0.0, 6, 3, 3])
    assert smooth(values[:, None], axis=0)[:, 0].tolist() == [3, 3, 4, 3]
    assert smooth(values, xp.arange(4) < 3)[:3].tolist() == [3, 3, 4.5]
