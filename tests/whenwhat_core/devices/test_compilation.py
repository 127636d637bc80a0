"""What is asked of an accelerator's compiler, as far as a CPU can tell."""

import jax
import numpy as np

from whenwhat_core.devices.compilation import compiled
from whenwhat_core.nn.layers import DotProductAttention, KeyValues


def test_float32_products_are_true_float32_off_the_cpu(monkeypatch):
    def attend(x):
        return DotProductAttention().apply({}, x, KeyValues(x, x), np.ones((1, 1, 5), bool)).sum()

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    traced = compiled(jax.grad(attend)).trace(np.ones((3, 5, 8), np.float32))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]") > 0
