"""What only a GPU or TPU can show: bfloat16 against float32, and the rates at large batches."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.models import both, captioner, on_cpu, paper_hlgt
from benchmarks.timing import Row, fastest, timed
from whenwhat.checking import Checked
from whenwhat.training import first_params
from whenwhat_core.nn.layers import Attention, BlockConfig
from whenwhat_core.training.random import random_key


def _agreement(name: str, half: Checked, full: Checked) -> Row:
    """Of the loss and the gradient on one example, at the first weights."""
    examples = full.splits["train"]
    batch = examples.load(examples.arrange(None)[0][:1], slice(1))
    example, params = jax.tree.map(lambda x: x[0], batch), first_params(full.experiment, examples)

    def run(checked: Checked) -> tuple[jax.Array, jax.Array, float]:
        loss = checked.experiment.task.loss
        call = jax.jit(jax.value_and_grad(lambda p: loss(p, example, random_key(0)).sums["loss"]))
        placed = jax.device_put(params)
        value, gradient = call(placed)
        return value, gradient, fastest(lambda: call(placed), 3)

    with jax.default_matmul_precision("highest"):
        loss, gradient, _ = run(full)
    other_loss, other, seconds = run(half)
    error = optax.tree.norm(optax.tree.sub(other, gradient)) / optax.tree.norm(gradient)
    return timed(
        name, seconds, loss_error=float(abs(other_loss / loss - 1)), gradient_error=float(error)
    )


def _attention() -> Iterator[Row]:
    """The gradient of one attention layer at HLGT's size in the paper, as it is and by cuDNN."""
    layer = Attention(BlockConfig(width=1024, heads=8, hidden=1024, dtype="bfloat16"))
    videos = 2 if on_cpu() else 64
    x, mask = jnp.ones((videos, 256, 1024), "bfloat16"), jnp.ones((videos, 1, 256), bool)

    def ours(layer: Attention, x: jax.Array) -> jax.Array:
        return layer(x, layer.remember(x), mask)

    def cudnn(layer: Attention, x: jax.Array) -> jax.Array:
        q, k, v = (
            each(x).reshape(videos, 256, 8, -1) for each in (layer.query, layer.key, layer.value)
        )
        lengths = mask[:, 0].sum(-1, dtype=np.int32)
        mixed = jax.nn.dot_product_attention(
            q, k, v, key_value_seq_lengths=lengths, implementation="cudnn"
        )
        return layer.out(mixed.reshape(x.shape))

    inputs = jax.device_put((layer.init(random_key(0), x, method=ours), x))
    for method in [ours, cudnn] if jax.default_backend() == "gpu" else [ours]:
        call = jax.jit(
            jax.grad(
                lambda p, x, m=method: jnp.square(layer.apply(p, x, method=m)).sum(dtype="f"),
                (0, 1),
            )
        )
        yield timed(f"attention_{method.__name__}", fastest(lambda c=call: c(*inputs), 10))  # type: ignore[misc]


def accelerator(folder: Path) -> Iterator[Row]:
    def gebc(**settings: object) -> Checked:
        return captioner(folder, "kinetics_gebc:paper", **settings)

    def hlgt(**settings: object) -> Checked:
        return paper_hlgt(folder, **settings)

    for name, model in {"hlgt": hlgt, "gebc": gebc}.items():
        half, full = (model(train__precision=p) for p in ("bfloat16", "float32"))
        yield _agreement(f"{name}_bfloat16", half, full)
    yield from _attention()
    if not on_cpu():
        size = 512 * jax.device_count()
        yield from both("hlgt", hlgt(train__batch_size=size), steps=3, suffix="_large_batch")
        yield from both("gebc", gebc(train__batch_size=size), steps=3, suffix="_large_batch")
