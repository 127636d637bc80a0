"""The Dual-Stream Transformer (Section 2.2).

Each stream is a prefix and then caption words. The prefix never attends to a word, and words are
causal in both kinds of attention, so the prefix is computed once, on its own, and words are added
to it: all at once in training, and one at a time in decoding. `extend` serves both.
"""

from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from gebc_jax.inputs import Captions, Frames, Windows
from gebc_jax.model_config import ModelConfig
from whenwhat_core.nn.layers import (
    BlockConfig,
    Dropout,
    KeyValues,
    TransformerBlock,
    rms_normalize,
    sinusoids,
)
from whenwhat_core.nn.masking import PADDING, UNKNOWN

LOCAL, GLOBAL = STREAMS = (0, 1)
STREAM_OF = {"regions": LOCAL, "features": GLOBAL, "motion": GLOBAL}  # Eq. 2
# Times are in eighths of a second when they become sinusoids, whose shortest period is 2 pi.
TIME_SCALE = 8.0


class LayerCache(NamedTuple):
    """For each stream: the keys and values that it attends to, the prefix's first."""

    own: tuple[KeyValues, ...]
    other: tuple[KeyValues, ...]


class Cache(NamedTuple):
    """The key-value cache of all layers."""

    layers: list[LayerCache]
    prefix_masks: tuple[Array, ...]  # [B, L] for each stream


def _write(cache: KeyValues, new: KeyValues, place: Array | int) -> KeyValues:
    # Training reserves no spare places, so its words are appended.
    if isinstance(place, int) and place == cache.keys.shape[2]:
        return jax.tree.map(lambda x, y: jnp.concatenate([x, y], axis=2), cache, new)
    return jax.tree.map(
        lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, place, 2), cache, new
    )


class DualStreamLayer(nn.Module):
    """Self-attention in each stream (Eqs. 3 and 4), then attention across (Eqs. 5 and 6)."""

    block: BlockConfig

    def setup(self) -> None:
        self.within = [TransformerBlock(self.block) for _ in STREAMS]
        self.across = [TransformerBlock(self.block) for _ in STREAMS]

    def __call__(
        self,
        streams: list[Array],  # [B, Q, D] each
        masks: list[Array],  # [B, Q or 1, K] over each stream's keys
        cache: LayerCache | None = None,
        places: tuple[Array | int, ...] = (),  # where in its cache each stream's tokens go
    ) -> tuple[list[Array], LayerCache]:
        own = [self.within[s].project_keys_values(streams[s]) for s in STREAMS]
        if cache:
            own = [_write(cache.own[s], own[s], places[s]) for s in STREAMS]
        streams = [self.within[s](streams[s], masks[s], own[s]) for s in STREAMS]
        other = [self.across[s].project_keys_values(streams[1 - s]) for s in STREAMS]
        if cache:
            other = [_write(cache.other[s], other[s], places[1 - s]) for s in STREAMS]
        streams = [self.across[s](streams[s], masks[1 - s], other[s]) for s in STREAMS]
        return streams, LayerCache(tuple(own), tuple(other))


class FrameEmbedding(nn.Module):
    """Eq. 1 for one kind of feature, with each token's time."""

    block: BlockConfig
    noise: float = 0.0  # its standard deviation in training, where the features have an RMS of 1

    def _noisy(self, x: Array) -> Array:
        if not (self.noise and self.has_rng("dropout")):
            return x
        # The same for all of a window's tokens, so that attention cannot average it away.
        shape, most = (len(x), 1, 1, x.shape[-1]), self.noise * 3**0.5
        return x + jax.random.uniform(self.make_rng("dropout"), shape, minval=-most, maxval=most)

    @nn.compact
    def __call__(self, frames: Frames) -> tuple[Array, Array]:
        features = frames.features if frames.features.ndim == 4 else frames.features[:, :, None]
        chex.assert_equal_shape_prefix([features, frames.times, frames.mask], 2)
        # Sinusoids change smoothly across the boundary, so a learned vector marks the two sides.
        side = self.param("side", nn.initializers.normal(0.5), (self.block.width,))
        time = sinusoids(TIME_SCALE * frames.times, self.block.width)
        time += jnp.where(frames.times[..., None] < 0, -side, side)
        tokens = self.block.dense()(self._noisy(rms_normalize(features)))
        tokens += time[:, :, None].astype(self.block.dtype)
        mask = frames.mask
        if frames.features.ndim == 4:
            mask = mask[..., None] & (features != 0).any(-1)
        return tokens.reshape(len(tokens), -1, self.block.width), mask.reshape(len(mask), -1)


class DualStreamTransformer(nn.Module):
    """Predicts each word of a boundary's captions from its frames, its type and earlier words."""

    config: ModelConfig
    vocabulary_size: int
    word_width: int
    kinds: tuple[str, ...]  # of features
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        block = BlockConfig(
            width=config.width,
            heads=config.heads,
            hidden=config.expansion * config.width,
            dropout=config.dropout,
            norm_first=False,
            branch_scale=0.5,
            dtype=self.dtype,
        )
        self.embed_frames = {
            kind: FrameEmbedding(block, config.feature_noise) for kind in self.kinds
        }
        # A caption begins with its field's own token; those follow the vocabulary.
        self.embed_words = nn.Embed(self.vocabulary_size + 3, self.word_width)
        self.project_label = block.dense()
        self.project_caption = block.dense()
        self.input_norm = [block.norm() for _ in STREAMS]
        self.dropout = Dropout(config.dropout)
        self.layers = [DualStreamLayer(block) for _ in range(config.layers)]
        self.heads = [block.dense(self.vocabulary_size) for _ in STREAMS]

    def _words(self, project: nn.Dense, ids: Array, positions: Array) -> Array:
        tokens = project(rms_normalize(self.embed_words(ids)))
        return tokens + sinusoids(positions, self.config.width).astype(tokens.dtype)

    def _normalize_inputs(self, streams: list[Array]) -> list[Array]:
        return [self.dropout(self.input_norm[s](streams[s])) for s in STREAMS]

    def prefix(self, windows: Windows, spare: int) -> Cache:
        """Runs the prefix through every layer, and leaves `spare` places in the cache for words."""
        label = windows.label
        if self.config.label_dropout and self.has_rng("dropout"):
            key = self.make_rng("dropout")
            hidden = jax.random.bernoulli(key, self.config.label_dropout, (len(label), 1))
            label = jnp.where(hidden, jnp.zeros_like(label).at[:, 0].set(UNKNOWN), label)
        label_tokens = self._words(self.project_label, label, jnp.arange(label.shape[1]))
        streams, masks = [], []
        for stream in STREAMS:
            kinds = [kind for kind in self.kinds if STREAM_OF[kind] == stream]
            parts = [self.embed_frames[kind](windows.frames[kind]) for kind in kinds]
            tokens, token_masks = zip(*parts, (label_tokens, label != PADDING), strict=True)
            streams.append(jnp.concatenate(tokens, axis=1))
            masks.append(jnp.concatenate(token_masks, axis=1))

        # Nothing reads the last layer's output here, so the compiler drops that work.
        streams, caches = self._normalize_inputs(streams), []
        for layer in self.layers:
            streams, cache = layer(streams, [mask[:, None] for mask in masks])
            caches.append(cache)
        caches = jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, 0), (0, spare), (0, 0))), caches)
        return Cache(caches, tuple(masks))

    def extend(
        self, cache: Cache, words: Array, positions: Array, visible: Array, place: Array | int
    ) -> tuple[Array, Cache]:
        """Adds words [B, Q] to the cache's spare places from `place`. Returns logits [2, B, Q, U].

        positions [B or 1, Q] are those in their captions. visible [B, Q, spare] says which of the
        added words each may attend to.
        """
        chex.assert_shape(visible, (*words.shape, None))
        tokens = self._words(self.project_caption, words, positions)
        streams, layers = self._normalize_inputs([tokens, tokens]), []
        masks = [
            jnp.concatenate([mask[:, None].repeat(words.shape[1], axis=1), visible], -1)
            for mask in cache.prefix_masks
        ]
        places = tuple(mask.shape[1] + place for mask in cache.prefix_masks)
        for layer, past in zip(self.layers, cache.layers, strict=True):
            streams, past = layer(streams, masks, past, places)
            layers.append(past)
        logits = jnp.stack([self.heads[s](streams[s]) for s in STREAMS]).astype(jnp.float32)
        return logits, cache._replace(layers=layers)

    def __call__(self, windows: Windows, captions: Captions) -> Array:
        """The logits [2, B, N, U] of each word, given the earlier words of its own caption.

        caption   a a b b
              a   1 . . .
              a   1 1 . .
              b   . . 1 .
              b   . . 1 1
        """
        words, caption, position = captions
        starts = self.vocabulary_size + jnp.take_along_axis(windows.fields, caption, axis=1)
        previous = jnp.where(position == 0, starts, jnp.roll(words, 1, axis=1))
        visible = (caption[..., None] == caption[:, None]) & jnp.tri(words.shape[1], dtype=bool)
        cache = self.prefix(windows, spare=0)
        return self.extend(cache, previous, position, visible, 0)[0]
