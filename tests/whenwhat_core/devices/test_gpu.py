"""What is asked of a GPU's compiler, as far as a CPU can tell."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from whenwhat_core.devices.compilation import compiled
from whenwhat_core.devices.gpu import GpuOptions, fitted_to_cudnn, jit_for_gpu
from whenwhat_core.nn.layers import DotProductAttention, KeyValues


def attend(*inputs):
    return DotProductAttention().apply({}, *inputs)


def inputs(queries, dtype="float32"):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(2, 3, n, 8)).astype(jnp.dtype(dtype)) for n in (queries, 5, 5))
    return q, KeyValues(k, v), (np.arange(5) < np.array([[3], [0]]))[:, None, None]


def test_fitting_attention_to_cudnn_changes_no_result():
    def strict(queries, memory, mask):
        assert mask.shape == (2, 3, 8, 6) and mask.any(-1).all()
        return attend(queries, memory, mask)

    given = inputs(7)
    chex.assert_trees_all_close(fitted_to_cudnn(strict, *given)[0], attend(*given)[0], atol=1e-6)


def test_cudnn_is_asked_only_for_what_it_supports(monkeypatch):
    asked = []
    monkeypatch.setattr(
        jax.nn,
        "dot_product_attention",
        lambda q, *_, mask, implementation: asked.append(implementation) or q,
    )
    for fused, *form in [
        (True, 17, "bfloat16"),
        (True, 17, "float32"),
        (True, 1, "bfloat16"),
        (False, 17, "bfloat16"),
    ]:
        jit_for_gpu(attend, GpuOptions(fused_attention=fused)).trace(*inputs(*form))
    assert asked == ["cudnn", "xla", "xla", "xla"]


def test_float32_products_are_true_float32_off_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    gradient = compiled(jax.grad(lambda *x: attend(*x).sum()))
    text = gradient.trace(*inputs(4)).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("stablehlo.dot_general") == text.count("precision = [HIGHEST, HIGHEST]") > 0


def test_an_embeddings_gradient_is_the_same_with_no_scatter(monkeypatch):
    monkeypatch.setattr("whenwhat_core.devices.gpu._DETERMINISTIC", None)
    layer, ids = nn.Embed(5, 3), np.array([[1, 1, 4], [0, 1, 4]])
    params = {"params": {"embedding": np.arange(15, dtype=np.float32).reshape(5, 3)}}
    plain = jax.value_and_grad(lambda p: jnp.sin(layer.apply(p, ids)).sum())
    ours = jit_for_gpu(plain, GpuOptions())
    chex.assert_trees_all_close(ours(params), jax.jit(plain)(params), rtol=1e-6)
    assert "scatter" not in ours.lower(params).as_text()
