"""Pooling a window's frames into a few spans, each with what it shows and what changes in it.

From a few thousand boundaries, attention over single frames learns the training videos by heart.
Means are less noisy, and the direction of a change tells taking from putting down in any room.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from gebc_jax.inputs import Frames
from whenwhat_core.nn.masking import masked_softmax

STATISTICS = "statistics"  # the collection of what is measured on the training features

# Each span's centre and reach, in seconds from the boundary. The first is the whole scene.
CENTRES, REACHES = np.array(
    [(0, 40), (0, 1), (-1, 1), (1, 1), (-3, 4), (-1, 4), (1, 4), (3, 4)], np.float32
).T
# How much the direct path reads of each span, for each field, before training has moved that.
FIRST_SHARES = np.array(
    [(30, 1, 1, 1, 1, 1, 1, 1), (1, 1, 2, 1, 6, 6, 3, 1), (1, 1, 1, 2, 1, 1, 6, 6)], np.float32
)
# Whether each field reads means and changes. The subject is what stays.
READS = np.array([(1, 0), (1, 1), (1, 1)], np.float32)[..., None]
CHANGE_WEIGHT = 0.6  # a change's length, where a mean's is 1
SLIGHT = 0.05  # a mean or a change much shorter than this is not scaled up
AXES = 64  # that whitening damps


def whitening(rows: np.ndarray) -> dict[str, np.ndarray]:
    """From a sample of training rows: their mean, and how to damp the axes that they vary along.

    The fourth root of the variance goes half of the way to white features.
    """
    mean = rows.mean(0)
    _, lengths, axes = np.linalg.svd((rows - mean) / len(rows) ** 0.5, full_matrices=False)
    variances = np.square(lengths)
    gains = (1 + variances * rows.shape[1] / variances.sum().clip(1e-12)) ** -0.25
    damping = (axes.T * np.sqrt(1 - gains))[:, :AXES]
    return {
        "mean": mean,
        "damping": np.pad(damping, ((0, 0), (0, AXES - damping.shape[1]))),
        "scale": np.array(max(np.sqrt(variances @ gains**2), 1e-6), np.float32),
    }


def _product(spec: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    """Of operands in `dtype`, summed in float32."""
    return jnp.einsum(spec, a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


class Whitening(nn.Module):
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        mean = self.variable(STATISTICS, "mean", jnp.zeros, x.shape[-1]).value
        damping = self.variable(STATISTICS, "damping", jnp.zeros, (x.shape[-1], AXES)).value
        scale = self.variable(STATISTICS, "scale", jnp.ones, ()).value
        x -= mean
        along = _product("...f,fa->...a", x, damping, self.dtype)
        return (x - _product("...a,fa->...f", along, damping, self.dtype)) / scale


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + SLIGHT**2)


class Pooling(nn.Module):
    """Frames [B, T, F] -> spans [B, S, 2F]: each one's mean, and then its change."""

    whiten: bool
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, frames: Frames) -> Frames:
        # Gaussian weights for each span's first half, whole and second half. Beyond the video's
        # ends, they fall on the nearest frames.
        centres = CENTRES + np.array([[-0.5], [0], [0.5]], np.float32) * REACHES
        distances = (frames.times[:, None, None] - centres[..., None]) / REACHES[:, None]
        weights = masked_softmax(-4 * jnp.square(distances), frames.mask[:, None, None])
        means = _product("bpst,btf->pbsf", weights, frames.features, self.dtype)
        if self.whiten:
            means = Whitening(self.dtype, name="whitening")(means)
        first, whole, second = means
        spans = jnp.concatenate([_unit(whole), CHANGE_WEIGHT * _unit(second - first)], -1)
        # The spans' true times, which also tell how near the video's ends are.
        times = (weights[:, 1] * frames.times[:, None]).sum(-1)
        return Frames(spans, times, jnp.ones(times.shape, bool))


class DirectPath(nn.Module):
    """Spans [B, S, 2F] -> a bias [B, 3, U] on each field's words, from one linear map."""

    vocabulary_size: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, spans: Array) -> Array:
        first = jnp.log(FIRST_SHARES).repeat(2, axis=0).ravel()
        shares = READS * jax.nn.softmax(self.param("shares", lambda _: first).reshape(3, 2, -1))
        halves = spans.reshape(*spans.shape[:2], 2, -1).astype(self.dtype)
        read = jnp.einsum("cps,bspf->bcpf", shares.astype(self.dtype), halves)
        words = nn.Dense(
            self.vocabulary_size, False, self.dtype, kernel_init=nn.initializers.zeros, name="words"
        )
        return words(read.reshape(len(read), 3, -1))
