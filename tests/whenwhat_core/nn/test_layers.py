import chex
import jax
import numpy as np
import pytest

from whenwhat_core.nn.layers import BlockConfig, Dropout, TransformerBlock, take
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


def test_take_has_the_gradient_of_indexing_with_no_scatter():
    x, index = np.arange(15, dtype=np.float32).reshape(5, 3), np.array([[1, 1, 4], [0, 1, 4]])
    ours = jax.jit(jax.value_and_grad(lambda x: jax.numpy.sin(take(x, index)).sum()))
    plain = jax.value_and_grad(lambda x: jax.numpy.sin(x[index]).sum())
    chex.assert_trees_all_close(ours(x), plain(x), rtol=1e-6)
    assert "scatter" not in ours.lower(x).as_text()


@pytest.mark.parametrize(("before", "after", "dilation"), [(0, 0, 1), (0, 2, 1), (1, 1, 4)])
def test_a_convolution_is_a_plain_product_with_the_values_of_linens(before, after, dilation):
    layer = BlockConfig(width=4, heads=1, hidden=4).convolution(before, after, dilation=dilation)
    x = np.random.default_rng(0).normal(size=(2, 7, 3)).astype(np.float32)
    params, ours = layer.init(jax.random.key(0), x), jax.jit(layer.apply)
    expected = layer.clone(conv_general_dilated=None).apply(params, x)
    np.testing.assert_allclose(ours(params, x), expected, atol=1e-6)
    assert "stablehlo.convolution" not in ours.lower(params, x).as_text()
