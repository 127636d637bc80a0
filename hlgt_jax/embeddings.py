"""From rows of features and from words to the model's width."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from hlgt_jax.encoder import sliding_chunks
from hlgt_jax.model_config import ModelConfig
from whenwhat_core.nn.layers import BlockConfig, Dropout, rms_normalize
from whenwhat_core.nn.masking import UNKNOWN, masked_mean

# The share of words that training hides, so that the unknown word has a learned embedding too.
HIDDEN_WORDS = 0.02
# The collection of variables that are measured on the training videos, not learned.
STATISTICS = "statistics"
# The motion cue compares a row with this many rows on each side.
REACH = 4
# The mean over this many rows counts as the scene.
SCENE = 16


def motion(x: Array, mask: Array) -> Array:
    """[V, T, F] -> [V, T, 11]: each row's distance to its two neighbours, and its similarity
    to the rows within `REACH`. Each is centred over the video. They help to find event boundaries.
    """
    length = x.shape[1]

    def later(rows: Array, by: int) -> Array:
        return jnp.pad(rows, [(0, 0), (0, by), (0, 0)])[:, by:]

    def earlier(rows: Array, by: int) -> Array:
        return jnp.pad(rows, [(0, 0), (by, 0), (0, 0)])[:, :length]

    def similarity_to_later(by: int) -> Array:
        means = (x[:, by:] * x[:, : -by or None]).mean(-1, keepdims=True)
        return jnp.pad(means, [(0, 0), (0, min(by, length)), (0, 0)])

    ahead = [similarity_to_later(by) for by in range(REACH + 1)]
    behind = [earlier(ahead[by], by) for by in range(REACH, 0, -1)]
    similarity = jnp.concatenate([*behind, *ahead], -1)
    has_next = later(mask[..., None], 1)
    distance = jnp.sqrt((ahead[0] + later(ahead[0], 1) - 2 * ahead[1]).clip(0))
    distance = jnp.where(has_next, distance - masked_mean(distance, has_next[..., 0])[:, None], 0)
    similarity -= masked_mean(similarity, mask)[:, None]
    return 3 * jnp.concatenate([earlier(distance, 1), distance, similarity], -1)


def within_scenes(rows: Array, mask: Array) -> Array:
    """[V, T, D], less the mean over each stretch of `SCENE` rows."""
    cut, places = sliding_chunks(rows, SCENE, SCENE), sliding_chunks(mask, SCENE, SCENE)
    rest = jnp.where(places[..., None], cut - masked_mean(cut, places)[:, :, None], 0)
    return rest.reshape(len(rows), -1, rows.shape[-1])[:, : rows.shape[1]]


class FeatureEmbedding(nn.Module):
    config: ModelConfig
    block: BlockConfig

    @nn.compact
    def __call__(self, features: Array, mask: Array) -> Array:
        x = jnp.where(mask[..., None], features.astype(jnp.float32), 0)
        if not self.config.centre:
            return self.block.dense()(Dropout(self.config.feature_dropout)(rms_normalize(x)))
        # What stays the same throughout, such as the room, says nothing about when.
        x = jnp.where(mask[..., None], x - masked_mean(x, mask)[:, None], 0)
        power = masked_mean(jnp.square(x).mean(-1, keepdims=True), mask)[:, None]
        x = x * jax.lax.rsqrt(power + 1e-12)
        cue = self.block.dense(bias=False)(motion(x, mask))
        rows = self.block.dense()(Dropout(self.config.feature_dropout)(x))
        if self.config.blend and self.has_rng("dropout"):
            # Augmentation: adds or subtracts another video's rows. Its changes of scene are left
            # out, since in a long video those are evidence.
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
        return self.block.dense()(Dropout(self.config.feature_dropout)(rms_normalize(scene)))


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
        vectors = rms_normalize(words).astype(self.block.dtype)
        return Dropout(self.config.word_dropout)(vectors)
