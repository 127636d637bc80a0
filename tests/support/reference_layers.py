"""The shared layers in float64 NumPy, for one sequence with no padding. `p` holds the weights."""

import math

import jax
import numpy as np


def float64(tree):
    return jax.tree.map(lambda x: np.asarray(x, np.float64), tree)


def random_like(shapes, seed=0):
    """Weights with no zeros or ones in them, so that no bias or scale can be skipped unseen."""
    rng = np.random.default_rng(seed)

    def draw(path, shape):
        size = math.prod(shape.shape[:-1]) ** -0.5 if path[-1].key == "kernel" else 0.3
        centre = float(path[-1].key in ("scale", "mixture", "depth"))
        return rng.normal(centre, size, shape.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def gelu(x):
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def norm(p, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def positions(times, width):
    return np.array(
        [
            [
                (math.cos if i % 2 else math.sin)(t / 10000 ** (i // 2 * 2 / width))
                for i in range(width)
            ]
            for t in times
        ]
    ).reshape(-1, width)


def attention(p, x, memory, heads, allowed=True):
    projected = linear(p["query"], x), linear(p["key"], memory), linear(p["value"], memory)
    outputs = []
    masks = np.broadcast_to(allowed, (heads, len(x), len(memory)))
    for q, k, v, mask in zip(
        *(np.split(each, heads, axis=1) for each in projected), masks, strict=True
    ):
        outputs.append(softmax(np.where(mask, q @ k.T / math.sqrt(q.shape[1]), -np.inf)) @ v)
    return linear(p["out"], np.hstack(outputs))


def feed_forward(p, x):
    return linear(p["out"], gelu(linear(p["inner"], x)))
