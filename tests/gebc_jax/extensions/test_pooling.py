import jax
import numpy as np
import pytest

from gebc_jax.extensions.pooling import (
    CENTRES,
    CHANGE_WEIGHT,
    STATISTICS,
    Pooling,
    Whitening,
    whitening,
)
from gebc_jax.inputs import Frames


def test_spans_hold_each_side_and_the_change_and_nothing_of_the_padding():
    times = np.arange(-7.5, 10)[None]
    features = np.where(times[..., None] < 0, [1.0, 0], [0, 1.0])
    features[:, 16:] = 99
    frames = Frames(features, times, times < 8)
    (spans,) = jax.jit(Pooling(whiten=False).apply)({}, frames).features
    change = CHANGE_WEIGHT * 0.5**0.5
    assert spans[1] == pytest.approx([0.5**0.5, 0.5**0.5, -change, change], abs=0.01)
    assert spans[CENTRES == -1][0] == pytest.approx([1, 0, 0, 0], abs=0.2)
    assert spans[CENTRES == 3][0, :2] == pytest.approx([0, 1], abs=0.03)


def test_whitening_centres_and_takes_the_root_of_a_large_variance():
    rows = np.random.default_rng(0).normal(size=(4000, 80)).astype(np.float32) / 100 + 5
    rows[:, :2] += np.random.default_rng(1).normal(size=(4000, 2)) * [4, 2]
    white = Whitening().apply({STATISTICS: whitening(rows)}, rows)
    assert abs(white.mean(0)).max() < 1e-3
    assert np.square(white).sum(1).mean() == pytest.approx(1, abs=0.01)
    assert white[:, 0].var() / white[:, 1].var() == pytest.approx(2, rel=0.1)
