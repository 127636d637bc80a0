"""The attention and the transformer block that every model is built from.

Shapes: Q queries, K keys, D model width, H heads. Any leading axes are batch axes.
A mask is True where there is something to attend to. Dropout is on exactly when `apply` is
given a "dropout" key. `live` says which rows of x are worth computing, and changes none of those.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.config import Precision
from whenwhat_core.devices.compilation import stored
from whenwhat_core.live import EVERY_ROW, Live
from whenwhat_core.rowwise import rowwise

# The logit of what is masked out. Finite, so that a fully masked row gives no NaN.
MASKED = -1e9


def gelu(x: Array) -> Array:
    """The exact GELU. Linen's is an approximation by default."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 2**-0.5))


ACTIVATIONS = {
    "gelu": gelu,
    "gelu_tanh": nn.gelu,
    "relu": nn.relu,
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
}


def compute_dtype(precision: Precision) -> DTypeLike:
    if precision == "auto":
        precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def masked_softmax(logits: Array, mask: Array) -> Array:
    return jax.nn.softmax(jnp.where(mask, logits.astype(jnp.float32), MASKED))


def masked_exp(logits: Array, mask: Array, axis: int = -1) -> Array:
    """A softmax before its division. Dividing a weighted sum instead saves passes over these."""
    logits = logits.astype(jnp.float32) + jnp.where(mask, 0, MASKED)
    return jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis, keepdims=True)))


def masked_mean(x: Array, mask: Array) -> Array:
    """[..., K, D] -> [..., D], and zero where nothing is left."""
    total = jnp.where(mask[..., None], x, 0).sum(-2, dtype=jnp.float32)
    return (total / jnp.maximum(mask.sum(-1, keepdims=True), 1)).astype(x.dtype)


def standardized(x: Array) -> Array:
    """In float32, with the last axis scaled to a root mean square of 1."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-12)


def sinusoids(positions: Array, width: int) -> Array:
    """[...] -> [..., width]: sines at the even places and cosines at the odd."""
    angles = positions[..., None] / 10_000 ** (jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*positions.shape, width)


class Dropout(nn.Module):
    """Dropout that is on exactly when there is a key, and compares the random bits as they are."""

    rate: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if not self.rate or not self.has_rng("dropout"):
            return x
        draws = jax.random.bits(self.make_rng("dropout"), x.shape, jnp.uint32)
        return jnp.where(draws >= jnp.uint32(self.rate * 2**32), x * (1 / (1 - self.rate)), 0)


@jax.jit
def _affine(rows: Array, kernel: Array, bias: Array | None = None) -> Array:
    """The bias is float32, so that its gradient is summed in that."""
    return rows @ kernel if bias is None else (rows @ kernel + bias).astype(rows.dtype)


class Dense(nn.Module):
    """Linen's, by way of `rowwise`."""

    width: int
    bias: bool = True
    scale: float = 1.0  # of the first weights, relative to LeCun's
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        init = nn.initializers.variance_scaling(self.scale**2, "fan_in", "uniform")
        weights = [self.param("kernel", init, (x.shape[-1], self.width)).astype(self.dtype)]
        if self.bias:
            weights.append(self.param("bias", nn.initializers.zeros, (self.width,)))
        return rowwise(_affine, x.astype(self.dtype), *weights, width=self.width)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockConfig:
    width: int
    heads: int
    hidden: int  # width inside the feed-forward network
    activation: str = "gelu"
    dropout: float = 0.0
    epsilon: float = 1e-5  # LayerNorm's; the default is PyTorch's
    norm_first: bool = True  # normalise a branch's input, not its sum with the residual
    branch_scale: float = 1.0  # initial size of a branch's output, relative to LeCun's
    dtype: DTypeLike = jnp.float32

    @classmethod
    def of(cls, model: Any, **others: Any) -> Self:
        """With the width, heads, expansion and dropout of a `config.model`."""
        hidden = model.expansion * model.width
        return cls(
            width=model.width, heads=model.heads, hidden=hidden, dropout=model.dropout, **others
        )

    def dense(self, width: int | None = None, *, bias: bool = True) -> Dense:
        return Dense(width or self.width, bias, dtype=self.dtype)

    def branch_output(self) -> Dense:
        return Dense(self.width, scale=self.branch_scale, dtype=self.dtype)

    def norm(self, name: str | None = None) -> nn.LayerNorm:
        return nn.LayerNorm(self.epsilon, self.dtype, use_fast_variance=False, name=name)


class KeyValues(NamedTuple):
    """A sequence projected for attention, so that it can be attended to many times."""

    keys: Array  # [..., H, K, D / H]
    values: Array  # [..., H, K, D / H]


class Attention(nn.Module):
    """Multi-head scaled dot-product attention."""

    config: BlockConfig

    def setup(self) -> None:
        self.query = self.config.dense()
        self.key = self.config.dense(bias=False)  # a bias here cancels in the softmax
        self.value = self.config.dense()
        self.out = self.config.branch_output()

    def _heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.config.heads, -1).swapaxes(-2, -3)

    def remember(self, x: Array, values: Array | None = None, live: Live = EVERY_ROW) -> KeyValues:
        projected = live.only(self.key, x), live.only(self.value, x if values is None else values)
        return KeyValues(*map(self._heads, projected))

    def project(self, x: Array) -> tuple[Array, Array, Array]:
        """Queries, keys and values [..., L, D], for a caller that attends in several ways."""
        return self.query(x), self.key(x), self.value(x)

    def among(self, queries: Array, keys: Array, values: Array, mask: Array, live: Live) -> Array:
        return self._mix(queries, KeyValues(self._heads(keys), self._heads(values)), mask, live)

    def __call__(self, x: Array, memory: KeyValues, mask: Array, live: Live = EVERY_ROW) -> Array:
        """x [..., Q, D] and mask [..., Q or 1, K] -> [..., Q, D]."""
        return self._mix(live.only(self.query, x), memory, mask, live)

    def _mix(self, x: Array, memory: KeyValues, mask: Array, live: Live) -> Array:
        chex.assert_equal_rank([x, mask])
        chex.assert_axis_dimension(mask, -1, memory.keys.shape[-2])
        queries = self._heads(x) * memory.keys.shape[-1] ** -0.5
        # Asking for a float32 result here would make the gradient's products float32.
        logits = jnp.einsum("...qd,...kd->...qk", queries, memory.keys)
        weights = masked_exp(logits, mask[..., None, :, :])
        mixed = weights.astype(x.dtype) @ memory.values / weights.sum(-1, keepdims=True)
        return live.only(self.out, mixed.astype(x.dtype).swapaxes(-2, -3).reshape(x.shape))


class Residual(nn.Module):
    """The normalisation, dropout and skip connection around a branch."""

    config: BlockConfig

    def setup(self) -> None:
        self.norm = self.config.norm()
        self.dropout = Dropout(self.config.dropout)

    def read(self, x: Array) -> Array:
        return self.norm(x) if self.config.norm_first else x

    def add(self, x: Array, update: Array) -> Array:
        x = x + self.dropout(update)
        return stored(x if self.config.norm_first else self.norm(x))


class AttentionLayer(nn.Module):
    """Attention with its residual: over `memory` if there is one, and otherwise over x."""

    config: BlockConfig

    def setup(self) -> None:
        self.attention = Attention(self.config)
        self.residual = Residual(self.config)

    def remember(self, x: Array, live: Live) -> KeyValues:
        return self.attention.remember(self.residual.read(x), live=live)

    def __call__(
        self, x: Array, mask: Array, memory: KeyValues | None = None, live: Live = EVERY_ROW
    ) -> Array:
        normed = self.residual.read(x)
        if memory is None:
            memory = self.attention.remember(normed, live=live)
        return self.residual.add(x, self.attention(normed, memory, mask, live))


class FeedForwardLayer(nn.Module):
    config: BlockConfig

    def setup(self) -> None:
        self.inner = self.config.dense(self.config.hidden)
        self.out = self.config.branch_output()
        self.residual = Residual(self.config)

    def _branch(self, x: Array) -> Array:
        return self.out(ACTIVATIONS[self.config.activation](self.inner(self.residual.read(x))))

    def __call__(self, x: Array, live: Live = EVERY_ROW) -> Array:
        return self.residual.add(x, live.only(self._branch, x))


class TransformerBlock(nn.Module):
    """Attention, then a feed-forward network."""

    config: BlockConfig

    def setup(self) -> None:
        self.attend = AttentionLayer(self.config)
        self.feed_forward = FeedForwardLayer(self.config)

    def remember(self, x: Array, live: Live = EVERY_ROW) -> KeyValues:
        return self.attend.remember(x, live)

    def __call__(
        self, x: Array, mask: Array, memory: KeyValues | None = None, live: Live = EVERY_ROW
    ) -> Array:
        return self.feed_forward(self.attend(x, mask, memory, live), live)

    def project(self, x: Array, live: Live) -> tuple[Array, ...]:
        """What self-attention computes for each row alone, to be regrouped for `finish`."""
        attend = self.attend
        return x, *live.only(lambda y: attend.attention.project(attend.residual.read(y)), x)

    def finish(self, projected: Sequence[Array], mask: Array, live: Live) -> Array:
        x, queries, keys, values = projected
        update = self.attend.attention.among(queries, keys, values, mask, live)
        return self.feed_forward(self.attend.residual.add(x, update), live)
