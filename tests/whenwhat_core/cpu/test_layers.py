import chex
import jax
import jax.numpy as jnp
import pytest

from whenwhat_core.cpu.compiler import jit_for_cpu
from whenwhat_core.nn.layers import BlockConfig

BLOCK = BlockConfig(width=4, heads=2, hidden=4)


@pytest.mark.parametrize("layer", [BLOCK.dense(), BLOCK.dense(32, bias=False)])
def test_a_dense_layer_is_one_matrix_product_with_the_plain_layers_gradients(layer):
    x = jax.random.normal(jax.random.key(0), (2, 3, 7, 16))
    params = layer.init(jax.random.key(1), x[0])
    gradients = jax.grad(
        lambda params, x: jnp.sin(jax.vmap(layer.apply, (None, 0))(params, x)).sum(), (0, 1)
    )
    fast = jit_for_cpu(gradients)
    program = fast.lower(params, x).as_text()
    assert "tensor<42x16xf32>" in program  # all 2 x 3 x 7 positions
    chex.assert_trees_all_close(fast(params, x), gradients(params, x), atol=1e-5)
