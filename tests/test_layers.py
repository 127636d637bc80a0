import chex
import jax
import numpy as np
import pytest

from whenwhat_core.layers import BlockConfig, Dropout, TransformerBlock


def test_dropout_keeps_the_mean_and_is_off_without_a_key():
    x = np.ones((333, 301), np.float32)
    dropped = np.asarray(Dropout(0.25).apply({}, x, rngs={"dropout": jax.random.key(0)}))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.005)
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    np.testing.assert_array_equal(Dropout(0.25).apply({}, x), x)


def test_a_sequence_that_is_all_padding_stays_finite():
    block = TransformerBlock(BlockConfig(width=4, heads=2, hidden=4))
    x, mask = np.zeros((3, 4), np.float32), np.zeros((1, 3), bool)
    params = jax.jit(block.init)(jax.random.key(0), x, mask)
    chex.assert_tree_all_finite(jax.jit(jax.grad(lambda p: block.apply(p, x, mask).sum()))(params))
