"""The attention and the transformer block that every model is built from.

Shapes: Q queries, K keys, D model width, H heads. Leading axes are batch axes, and broadcast.
A mask is True where there is something to attend to. Dropout is on exactly when `apply` is
given a "dropout" key.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


def gelu(x: Array) -> Array:
    """The exact GELU. Linen's is an approximation by default."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 2**-0.5))


ACTIVATIONS = {
    "gelu": gelu,
    "gelu_tanh": nn.gelu,
    "relu": nn.relu,
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
}


@jax.custom_jvp
def _take(x: Array, index: Array) -> Array:
    return x[index]


@_take.defjvp
def _take_jvp(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, index = inputs
    chosen = jax.nn.one_hot(index, len(x), dtype=x.dtype)
    return _take(x, index), jnp.tensordot(chosen, tangents[0], 1)


@jax.jit  # without it, JAX 0.12 refuses a constant NumPy index under `vmap` within `jit`
def take(x: Array, index: Array) -> Array:
    """`x[index]`, with a matrix product as its gradient.

    The usual gradient is a scatter. A GPU adds that up in any order or, when it is told to be
    deterministic, sorts all its numbers first.
    """
    return _take(x, index)


def rms_normalize(x: Array) -> Array:
    """Scales the last axis to a root mean square of 1, in float32."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-12)


def sinusoids(positions: Array, width: int) -> Array:
    """[...] -> [..., width]: sines in the even channels and cosines in the odd."""
    angles = positions[..., None] / 10_000 ** (jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*positions.shape, width)


class Dropout(nn.Dropout):
    """Linen's dropout, which is on exactly when there is a "dropout" key."""

    def __call__(self, x: Array) -> Array:
        return super().__call__(x, deterministic=not self.has_rng("dropout"))


def _convolution_as_product(
    x: Array, kernel: Array, _: Any, padding: Any, *, rhs_dilation: Sequence[int], **__: Any
) -> Array:
    """`nn.Conv`'s operation for x [B, L, E] and kernel [K, E, D], at a stride of one.

    A GPU's own convolution cannot be part of a CUDA graph, and a CPU's is slow.
    """
    padded, (step,) = jnp.pad(x, [(0, 0), *padding, (0, 0)]), rhs_dilation
    windows = [padded[:, n * step : n * step + x.shape[1]] for n in range(len(kernel))]
    return jnp.concatenate(windows, -1) @ kernel.reshape(-1, kernel.shape[-1])


def _lecun_uniform(scale: float = 1.0) -> jax.nn.initializers.Initializer:
    return nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockConfig:
    """A model's sizes, and Linen's layers made to those sizes."""

    width: int
    heads: int
    hidden: int  # width inside the feed-forward network
    activation: str = "gelu"
    dropout: float = 0.0
    epsilon: float = 1e-5  # LayerNorm's; the default is PyTorch's
    norm_first: bool = True  # pre-norm; otherwise post-norm
    branch_scale: float = 1.0  # initial size of a residual branch's output, relative to LeCun's
    dtype: DTypeLike = jnp.float32

    def dense(
        self, width: int | None = None, *, bias: bool = True, name: str | None = None
    ) -> nn.Dense:
        return nn.Dense(
            width or self.width, bias, self.dtype, kernel_init=_lecun_uniform(), name=name
        )

    def branch_output(self, name: str | None = None) -> nn.Dense:
        """The last layer of a residual branch."""
        init = _lecun_uniform(self.branch_scale)
        return nn.Dense(self.width, dtype=self.dtype, kernel_init=init, name=name)

    def convolution(
        self, before: int, after: int, name: str | None = None, *, dilation: int = 1
    ) -> nn.Conv:
        """Along a sequence, over each position and that many neighbours on each side."""
        return nn.Conv(
            self.width,
            (before + 1 + after,),
            padding=[(before * dilation, after * dilation)],
            kernel_dilation=dilation,
            conv_general_dilated=_convolution_as_product,
            dtype=self.dtype,
            kernel_init=_lecun_uniform(),
            name=name,
        )

    def norm(self, name: str | None = None) -> nn.LayerNorm:
        return nn.LayerNorm(self.epsilon, self.dtype, use_fast_variance=False, name=name)


class KeyValues(NamedTuple):
    """A sequence projected for attention, so that it can be attended to many times."""

    keys: Array  # [..., H, K, D / H]
    values: Array  # [..., H, K, D / H]


class Projections(NamedTuple):
    """The queries, keys and values of self-attention, before the split into heads: [..., L, D]."""

    queries: Array
    keys: Array
    values: Array


class DotProductAttention(nn.Module):
    """softmax(Q K^T / sqrt(d)) V for each head. It has no weights."""

    def __call__(self, queries: Array, memory: KeyValues, mask: Array) -> Array:
        """queries [..., H, Q, D / H] and mask [..., H or 1, Q or 1, K] -> [..., H, Q, D / H]."""
        batch = jnp.broadcast_shapes(*(x.shape[:-3] for x in (queries, memory.keys, mask)))

        def one_batch_axis(x: Array) -> Array:
            return jnp.broadcast_to(x, (*batch, *x.shape[-3:])).reshape(-1, *x.shape[-3:])

        q, k, v = (one_batch_axis(x).swapaxes(1, 2) for x in (queries, *memory))
        mixed = jax.nn.dot_product_attention(q, k, v, mask=one_batch_axis(mask))
        return mixed.swapaxes(1, 2).reshape(*batch, *queries.shape[-3:])


class Attention(nn.Module):
    """Multi-head attention."""

    config: BlockConfig

    def setup(self) -> None:
        self.query = self.config.dense()
        self.key = self.config.dense(bias=False)  # a bias here cancels in the softmax
        self.value = self.config.dense()
        self.out = self.config.branch_output()
        self.dot_product = DotProductAttention()

    def _split_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.config.heads, -1).swapaxes(-2, -3)

    def project_keys_values(self, x: Array, values: Array | None = None) -> KeyValues:
        """Projects x [..., K, D] to keys, and to values unless those have an input of their own."""
        projected = self.key(x), self.value(x if values is None else values)
        return KeyValues(*map(self._split_heads, projected))

    def __call__(self, x: Array, memory: KeyValues, mask: Array) -> Array:
        """x [..., Q, D] -> [..., Q, D]. mask is [..., Q or 1, K], or [..., H, Q, K] by head."""
        return self._attend(self.query(x), memory, mask)

    def project(self, x: Array) -> Projections:
        return Projections(self.query(x), self.key(x), self.value(x))

    def attend_projected(self, projected: Projections, mask: Array) -> Array:
        """Self-attention, from the result of `project`."""
        queries, *memory = projected
        return self._attend(queries, KeyValues(*map(self._split_heads, memory)), mask)

    def _attend(self, queries: Array, memory: KeyValues, mask: Array) -> Array:
        chex.assert_rank(mask, {queries.ndim, queries.ndim + 1})
        chex.assert_axis_dimension(mask, -1, memory.keys.shape[-2])
        mask = mask[..., None, :, :] if mask.ndim == queries.ndim else mask
        mixed = self.dot_product(self._split_heads(queries), memory, mask).swapaxes(-2, -3)
        return self.out(mixed.reshape(*mixed.shape[:-2], -1))


class Residual(nn.Module):
    """The normalisation, dropout and skip connection around a branch."""

    config: BlockConfig

    def setup(self) -> None:
        self.norm = self.config.norm()
        self.dropout = Dropout(self.config.dropout)

    def branch_input(self, x: Array) -> Array:
        return self.norm(x) if self.config.norm_first else x

    def __call__(self, x: Array, branch_output: Array) -> Array:
        x = x + self.dropout(branch_output)
        return x if self.config.norm_first else self.norm(x)


class AttentionLayer(nn.Module):
    """Attention with its residual: over `KeyValues` if it is given those, and otherwise over x.

    Self-attention takes x's `Projections` if the caller has them already.
    """

    config: BlockConfig

    def setup(self) -> None:
        self.attention = Attention(self.config)
        self.residual = Residual(self.config)

    def project_keys_values(self, x: Array) -> KeyValues:
        return self.attention.project_keys_values(self.residual.branch_input(x))

    def project(self, x: Array) -> Projections:
        return self.attention.project(self.residual.branch_input(x))

    def __call__(
        self, x: Array, mask: Array, memory: KeyValues | Projections | None = None
    ) -> Array:
        if isinstance(memory, KeyValues):
            return self.residual(x, self.attention(self.residual.branch_input(x), memory, mask))
        return self.residual(x, self.attention.attend_projected(memory or self.project(x), mask))


class FeedForwardLayer(nn.Module):
    config: BlockConfig

    def setup(self) -> None:
        self.inner = self.config.dense(self.config.hidden)
        self.out = self.config.branch_output()
        self.residual = Residual(self.config)

    def __call__(self, x: Array) -> Array:
        hidden = ACTIVATIONS[self.config.activation](self.inner(self.residual.branch_input(x)))
        return self.residual(x, self.out(hidden))


class TransformerBlock(nn.Module):
    """Attention, then a feed-forward network."""

    config: BlockConfig

    def setup(self) -> None:
        self.attend = AttentionLayer(self.config)
        self.feed_forward = FeedForwardLayer(self.config)

    def project_keys_values(self, x: Array) -> KeyValues:
        return self.attend.project_keys_values(x)

    def project(self, x: Array) -> Projections:
        return self.attend.project(x)

    def __call__(
        self, x: Array, mask: Array, memory: KeyValues | Projections | None = None
    ) -> Array:
        return self.feed_forward(self.attend(x, mask, memory))
