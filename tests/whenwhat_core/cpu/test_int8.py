import flax.linen as nn
import jax
import numpy as np

from whenwhat_core.cpu.int8 import with_int8_kernels
from whenwhat_core.cpu.layers import fast_layers


def test_an_int8_layer_suffers_less_from_a_huge_channel_than_plain_rounding():
    rng = np.random.default_rng(0)
    x, kernel, bias = (rng.normal(size=s).astype("f4") for s in [(2, 5, 64), (64, 24), (24,)])
    x[..., 7], kernel[7] = 60, kernel[7] / 60
    x[0, 0] = 0
    params = {"params": with_int8_kernels({"kernel": kernel, "bias": bias})}
    with fast_layers():
        result = jax.jit(nn.Dense(24).apply)(params, x)

    def error(y):
        return np.linalg.norm(y - (x @ kernel + bias)) / np.linalg.norm(x @ kernel)

    level = 60 / 127  # of rounding the input as it is
    assert error(result) < 0.6 * error(np.rint(x / level) * level @ kernel + bias)
    np.testing.assert_array_equal(result[0, 0], bias)
