"""The pooled captioner, which wraps the paper's model so that it learns from little data.

With only a few thousand boundaries, attention over single frames memorises the training videos. So
a window's frames are pooled into S spans of time, each with its mean and its direction of change.
Means are less noisy than frames, and a direction tells taking from putting down in any room. The
transformer reads the spans in place of the frames, and a linear path from them biases its logits.
"""

from collections.abc import Iterable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from gebc_jax.inputs import Captions, Frames, Windows
from gebc_jax.model import GLOBAL, STREAM_OF, Cache, DualStreamTransformer
from whenwhat_core.nn.masking import masked_softmax

STATISTICS = "statistics"  # the Flax collection that holds the whitening statistics

# Each span's centre and reach, in seconds from the boundary. The first is the whole scene.
CENTRES, REACHES = np.array(
    [(0, 40), (0, 1), (-1, 1), (1, 1), (-3, 4), (-1, 4), (1, 4), (3, 4)], np.float32
).T
# The direct path's initial weight on each span, for the subject, before and after.
INITIAL_SHARES = np.array(
    [(30, 1, 1, 1, 1, 1, 1, 1), (1, 1, 2, 1, 6, 6, 3, 1), (1, 1, 1, 2, 1, 1, 6, 6)], np.float32
)
# Whether each field reads the means and the changes. The subject reads only the means.
READS = np.array([(1, 0), (1, 1), (1, 1)], np.float32)[..., None]
CHANGE_WEIGHT = 0.6  # a change's length, where a mean's is 1
EPSILON = 0.05  # a mean or a change much shorter than this is not scaled up to length 1
AXES = 64  # the number of principal axes that whitening damps
# The ridge penalty on the transformer's projection of the spans, relative to that on the direct
# path. Attention overfits sooner.
PROJECTION_PENALTY = 20.0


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
    """An einsum that multiplies in `dtype` and sums in float32."""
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
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + EPSILON**2)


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
        initial = jnp.log(INITIAL_SHARES).repeat(2, axis=0).ravel()
        shares = READS * jax.nn.softmax(self.param("shares", lambda _: initial).reshape(3, 2, -1))
        halves = spans.reshape(*spans.shape[:2], 2, -1).astype(self.dtype)
        read = jnp.einsum("cps,bspf->bcpf", shares.astype(self.dtype), halves)
        words = nn.Dense(
            self.vocabulary_size, False, self.dtype, kernel_init=nn.initializers.zeros, name="words"
        )
        return words(read.reshape(len(read), 3, -1))


def pooled_kinds(kinds: Iterable[str]) -> tuple[str, ...]:
    """Appearance and motion are pooled. Regions are not, since they have no order across frames."""
    return tuple(kind for kind in kinds if STREAM_OF[kind] == GLOBAL)


def _squared_matrices(module: nn.Module) -> Array:
    weights = jax.tree.leaves(module.variables["params"])
    return jnp.array([jnp.square(each).sum() for each in weights if each.ndim == 2]).sum()


class PooledCache(NamedTuple):
    transformer: Cache
    word_bias: Array  # [B, C, U]


class PooledTransformer(nn.Module):
    """Wraps a transformer that reads appearance or motion, and has the same methods."""

    transformer: DualStreamTransformer
    whitened: tuple[str, ...] = ()  # the kinds of feature that have `STATISTICS`

    @property
    def vocabulary_size(self) -> int:
        return self.transformer.vocabulary_size

    def setup(self) -> None:
        # The transformer's weights have the same names as they have without this wrapper.
        nn.share_scope(self, self.transformer)
        kinds, dtype = pooled_kinds(self.transformer.kinds), self.transformer.dtype
        self.pool = {kind: Pooling(kind in self.whitened, dtype) for kind in kinds}
        self.direct = {kind: DirectPath(self.vocabulary_size, dtype) for kind in kinds}

    def _pooled(self, windows: Windows) -> tuple[Windows, Array]:
        """The windows with spans in place of frames, and each caption's bias [B, C, U]."""
        spans = {kind: pool(windows.frames[kind]) for kind, pool in self.pool.items()}
        bias = sum(self.direct[kind](own.features) for kind, own in spans.items())
        fields = jax.nn.one_hot(windows.fields, 3, dtype=self.transformer.dtype)
        return windows._replace(frames=windows.frames | spans), fields @ bias

    def __call__(self, windows: Windows, captions: Captions) -> Array:
        windows, bias = self._pooled(windows)
        caption = jax.nn.one_hot(captions.caption, bias.shape[1], dtype=bias.dtype)
        return self.transformer(windows, captions) + caption @ bias

    def prefix(self, windows: Windows, spare: int) -> PooledCache:
        windows, bias = self._pooled(windows)
        return PooledCache(self.transformer.prefix(windows, spare), bias)

    def extend(
        self, cache: PooledCache, words: Array, positions: Array, visible: Array, place: Array | int
    ) -> tuple[Array, PooledCache]:
        """As in beam search, `words` [B, C x beam] has equally many for each caption, in order."""
        logits, own = self.transformer.extend(cache.transformer, words, positions, visible, place)
        beam = words.shape[1] // cache.word_bias.shape[1]
        return logits + cache.word_bias.repeat(beam, axis=1), cache._replace(transformer=own)

    def ridge_penalty(self) -> Array:
        """The squared weights of the matrices that read the spans."""
        penalties = [
            _squared_matrices(direct)
            + PROJECTION_PENALTY * _squared_matrices(self.transformer.embed_frames[kind])
            for kind, direct in self.direct.items()
        ]
        return jnp.array(penalties).sum()
