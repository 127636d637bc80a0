import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hlgt_jax.heads.spans import candidates, choose, generalized_iou, per_candidate, scales
from hlgt_jax.training.metrics import iou
from input_pipeline.batching.padding import ladder


def test_generalized_iou():
    others = np.array([[0, 2], [1, 4], [2, 3], [3, 4]], np.float32)
    np.testing.assert_allclose(generalized_iou(others[0], others), [1, 0.25, 0, -0.25])


@pytest.mark.parametrize("rows", [1, 16, 17, 100, 1000])
def test_candidates_are_few_and_close_to_any_span(rows):
    first, end, stride = candidates(rows)
    assert len(first) <= 24 * rows
    first, end = first[end - stride < rows], end[end - stride < rows]
    spans = np.sort(np.random.default_rng(0).integers(0, rows, (200, 2))) + np.array([0.0, 1])
    grid = np.column_stack([first, end.clip(max=rows)])
    assert iou(spans[:, None], grid).max(1).min() > 0.87


def test_the_choice_is_the_likeliest_to_hit_and_not_the_likeliest_span():
    spans = np.array([[0, 1], [10, 20], [11, 21], [12, 22], [40, 50]], np.float32)
    probabilities = np.array([0.35, 0.2, 0.2, 0.2, 0.05])
    chosen, chances = jax.jit(choose, static_argnums=2)(spans, np.log(probabilities), 4)
    assert chosen[:3].tolist() == [[11, 21], [0, 1], [40, 50]]
    np.testing.assert_allclose(chances, [0.6, 0.35, 0.05, 0], atol=0.01)


spans = st.tuples(st.integers(0, 20), st.integers(1, 20)).map(lambda s: (s[0], s[0] + s[1]))


@given(spans, spans, st.integers(-9, 9), st.integers(1, 9))
def test_overlap_counts_shared_seconds_wherever_and_in_whatever_unit(a, b, shift, scale):
    first, second = set(range(*a)), set(range(*b))
    expected = len(first & second) / len(first | second)
    a, b = (np.array(span, float) * scale + shift for span in (a, b))
    assert iou(a[None], b[None]) == iou(b[None], a[None]) == pytest.approx(expected)
    assert max(generalized_iou(a, b), 0) == pytest.approx(expected)


@given(st.integers(0, 999))
def test_a_score_is_the_chance_of_half_overlap_and_scores_never_rise(seed):
    rng = np.random.default_rng(seed)
    spans, beliefs = np.sort(rng.random((12, 2), np.float32)), rng.dirichlet(np.ones(12))
    chosen, chances = map(np.asarray, jax.jit(choose, static_argnums=2)(spans, np.log(beliefs), 5))
    expected = (iou(chosen[:, None], spans) >= 0.5) @ beliefs
    np.testing.assert_allclose(chances[chances > 0], expected[chances > 0], atol=0.02)
    assert (np.diff(chances) <= 0).all() and chances[0] > 0


def test_videos_of_any_length_share_a_few_shapes():
    padded = {rows: ladder(rows, 128) for rows in range(1, 250_001)}
    assert len(set(padded.values())) == 22
    assert all(rows <= size <= 1.5 * rows + 128 for rows, size in padded.items())


@pytest.mark.parametrize("rows", [1, 17, 33, 100, 129])
def test_slices_pick_each_candidates_own_rows(rows):
    first, end, _ = candidates(rows)
    sizes = np.array([n * each.stride for each in scales(rows) for n in each.lengths])
    picked = per_candidate(np.arange(rows), np.arange(rows), sizes)
    np.testing.assert_array_equal(picked, [first, end.clip(max=rows) - 1, end - first])
