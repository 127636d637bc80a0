"""From rows of features and from words to the model's width."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from hlgt_jax.config import ModelConfig
from hlgt_jax.encoder import windows
from input_pipeline.text.vocabulary import UNKNOWN
from whenwhat_core.devices.compilation import stored
from whenwhat_core.nn.layers import BlockConfig, Dropout, masked_mean, standardized

# The share of words that training hides, so that the unknown word has a learned embedding too.
HIDDEN_WORDS = 0.02
# The group of weights that is measured on the training videos, not learned.
STATISTICS = "statistics"
# A row is told how alike it is to this many rows on each side.
REACH = 4
# What stays the same over this many rows is taken to be the scene.
SCENE = 16


def motion(x: Array, mask: Array) -> Array:
    """[V, T, F] -> [V, T, 11]: a row's distance to its neighbours and likeness to those in reach.

    Each is measured against the video's mean. Events tend to start and end where they change.
    """
    length = x.shape[1]

    def later(rows: Array, by: int) -> Array:
        return jnp.pad(rows, [(0, 0), (0, by), (0, 0)])[:, by:]

    def earlier(rows: Array, by: int) -> Array:
        return jnp.pad(rows, [(0, 0), (by, 0), (0, 0)])[:, :length]

    def with_later(by: int) -> Array:
        means = stored(x[:, by:] * x[:, : -by or None]).mean(-1, keepdims=True)
        return jnp.pad(means, [(0, 0), (0, min(by, length)), (0, 0)])

    ahead = [with_later(by) for by in range(REACH + 1)]
    behind = [earlier(ahead[by], by) for by in range(REACH, 0, -1)]
    likeness = jnp.concatenate([*behind, *ahead], -1)
    has_next = later(mask[..., None], 1)
    distance = jnp.sqrt((ahead[0] + later(ahead[0], 1) - 2 * ahead[1]).clip(0))
    distance = jnp.where(has_next, distance - masked_mean(distance, has_next[..., 0])[:, None], 0)
    likeness -= masked_mean(likeness, mask)[:, None]
    return 3 * jnp.concatenate([earlier(distance, 1), distance, likeness], -1)


def within_scenes(rows: Array, mask: Array) -> Array:
    """[V, T, D], less the mean over each stretch of `SCENE` rows."""
    cut, places = windows(rows, SCENE, SCENE), windows(mask, SCENE, SCENE)
    rest = jnp.where(places[..., None], cut - masked_mean(cut, places)[:, :, None], 0)
    return rest.reshape(len(rows), -1, rows.shape[-1])[:, : rows.shape[1]]


class FeatureEmbedding(nn.Module):
    config: ModelConfig
    block: BlockConfig

    @nn.compact
    def __call__(self, features: Array, mask: Array) -> Array:
        x = jnp.where(mask[..., None], features.astype(jnp.float32), 0)
        if not self.config.centre:
            return self.block.dense()(Dropout(self.config.feature_dropout)(standardized(x)))
        # What stays the same throughout, such as the room, says nothing about when.
        x = jnp.where(mask[..., None], x - masked_mean(x, mask)[:, None], 0)
        power = masked_mean(jnp.square(x).mean(-1, keepdims=True), mask)[:, None]
        x = stored(x * jax.lax.rsqrt(power + 1e-12))
        cue = self.block.dense(bias=False)(motion(x, mask))
        rows = self.block.dense()(Dropout(self.config.feature_dropout)(x))
        if self.config.blend and self.has_rng("dropout"):
            # Unlike dropout, this noise varies as real videos do. It leaves out changes of scene,
            # which in a long video are evidence.
            signs = jax.random.rademacher(self.make_rng("dropout"), (len(x), 1, 1), rows.dtype)
            rows += self.config.blend * signs * jnp.roll(within_scenes(rows, mask), 1, axis=0)
        return cue + rows


class SceneEmbedding(nn.Module):
    """How a video's mean row differs from that of the training videos."""

    config: ModelConfig
    block: BlockConfig

    @nn.compact
    def __call__(self, features: Array, mask: Array) -> Array:
        usual = self.variable(STATISTICS, "mean", jnp.zeros, features.shape[-1]).value
        scene = masked_mean(features.astype(jnp.float32), mask) - jax.lax.stop_gradient(usual)
        return self.block.dense()(Dropout(self.config.feature_dropout)(standardized(scene)))


class WordEmbedding(nn.Module):
    config: ModelConfig
    block: BlockConfig
    vocabulary_size: int

    @nn.compact
    def __call__(self, words: Array) -> Array:
        if jnp.issubdtype(words.dtype, jnp.integer):
            if self.has_rng("dropout") and self.config.word_dropout:
                hidden = jax.random.bernoulli(self.make_rng("dropout"), HIDDEN_WORDS, words.shape)
                words = jnp.where(hidden, UNKNOWN, words)
            words = nn.Embed(self.vocabulary_size, min(self.block.width, 300))(words)
        vectors = standardized(words).astype(self.block.dtype)
        return Dropout(self.config.word_dropout)(vectors)
