import chex
import jax
import numpy as np
import pytest

from whenwhat_core.nn.layers import BlockConfig, Dropout, TransformerBlock
from whenwhat_core.training.random import random_key


def test_dropout_keeps_the_mean_and_is_off_without_a_key():
    x = np.ones((333, 301), np.float32)
    dropped = np.asarray(Dropout(0.25).apply({}, x, rngs={"dropout": random_key(0)}))
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.005)
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    np.testing.assert_array_equal(Dropout(0.25).apply({}, x), x)


def test_a_sequence_that_is_all_padding_stays_finite():
    block = TransformerBlock(BlockConfig(width=4, heads=2, hidden=4))
    x, mask = np.zeros((3, 4), np.float32), np.zeros((1, 3), bool)
    params = jax.jit(block.init)(jax.random.key(0), x, mask)
    chex.assert_tree_all_finite(jax.jit(jax.grad(lambda p: block.apply(p, x, mask).sum()))(params))


def test_hashed_keys_give_uniform_draws_that_are_unrelated_to_their_neighbours():
    steps = jax.vmap(jax.random.fold_in, (None, 0))(random_key(0), np.arange(4))
    keys = [*steps, *jax.random.split(steps[0], 2), random_key(0), random_key(1)]
    draws = np.array([jax.random.uniform(key, (40_000,)) for key in keys])
    shifted = [np.roll(draws[0], places) for places in (1, 2, 32, 512)]
    # Five standard errors.
    np.testing.assert_allclose(np.corrcoef([*draws, *shifted]), np.eye(12), atol=0.025)
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], 32_000, atol=850)
