import jax
import numpy as np
import pytest

from hlgt_jax.metrics import iou
from hlgt_jax.spans import candidates, choose, generalized_iou


def test_generalized_iou():
    others = np.array([[0, 2], [1, 4], [2, 3], [3, 4]], np.float32)
    np.testing.assert_allclose(generalized_iou(others[0], others), [1, 0.25, 0, -0.25])


@pytest.mark.parametrize("rows", [1, 16, 17, 100, 1000])
def test_candidates_are_few_and_close_to_any_span(rows):
    first, end, _ = candidates(rows)
    assert len(first) <= 24 * rows
    spans = np.sort(np.random.default_rng(0).integers(0, rows, (200, 2))) + np.array([0.0, 1])
    grid = np.column_stack([first, end.clip(max=rows)])
    assert iou(spans[:, None], grid).max(1).min() > 0.87


def test_the_choice_is_the_likeliest_to_hit_and_not_the_likeliest_span():
    spans = np.array([[0, 1], [10, 20], [11, 21], [12, 22], [40, 50]], np.float32)
    probabilities = np.array([0.35, 0.2, 0.2, 0.2, 0.05])
    chosen, gains = jax.jit(choose, static_argnums=2)(spans, np.log(probabilities), 4)
    assert chosen[:3].tolist() == [[11, 21], [0, 1], [40, 50]]
    np.testing.assert_allclose(gains, [0.6, 0.35, 0.05, 0], atol=0.01)
