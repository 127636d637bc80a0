"""CLIP's image and text towers (Radford et al., 2021), from the files of transformers."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import msgspec
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.pictures import Pictures, side_of
from whenwhat_core.backbones.pretrained import (
    PretrainedFiles,
    Weights,
    attention_names,
    count,
    renamed,
)
from whenwhat_core.nn.layers import BlockConfig, TransformerBlock


class Tower(msgspec.Struct, frozen=True):
    width: int
    heads: int
    hidden: int
    layers: int
    activation: str

    @staticmethod
    def read(files: PretrainedFiles, name: str, default_heads: int) -> tuple["Tower", Weights]:
        """The tower's sizes, and its weights under our names."""
        # A config file may leave out whatever has its default.
        config: dict[str, Any] = files.config.get(f"{name}_config") or files.config
        weights = {k: v for k, v in files.weights.items() if k.startswith(f"{name}_model.")}
        weights = renamed(weights, _NAMES)
        hidden, width = weights["layers.0.feed_forward.inner.weight"].shape
        heads = config.get("num_attention_heads", default_heads)
        activation = config.get("hidden_act", "quick_gelu")
        return Tower(width, heads, hidden, count(weights, "layers."), activation), weights

    def block(self, dtype: DTypeLike) -> BlockConfig:
        return BlockConfig(
            width=self.width,
            heads=self.heads,
            hidden=self.hidden,
            activation=self.activation,
            dtype=dtype,
        )


_NAMES = [
    (r"^\w+_model\.(embeddings\.|encoder\.)?", ""),
    *attention_names("self_attn", "attend.attention"),
    (r"layer_norm1", "attend.residual.norm"),
    (r"layer_norm2", "feed_forward.residual.norm"),
    (r"mlp\.fc1", "feed_forward.inner"),
    (r"mlp\.fc2", "feed_forward.out"),
]


class ClipImage(Backbone, frozen=True, kw_only=True):
    """A frame's feature is its embedding in the space that it shares with text."""

    tower: Tower
    patch: int
    projection: int

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _ImageTower(self, dtype, remat)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["ClipImage", Weights]:
        tower, weights = Tower.read(files, "vision", default_heads=12)
        weights["projection.weight"] = files.weights["visual_projection.weight"]
        settings = files.preprocessor
        pictures = Pictures.of_processor(
            settings, short_side=side_of(settings["size"]), crop=side_of(settings["crop_size"])
        )
        patch, projection = (
            weights["patch_embedding.weight"].shape[-1],
            len(weights["projection.weight"]),
        )
        return ClipImage(
            pictures=pictures, tower=tower, patch=patch, projection=projection
        ), weights


class _ImageTower(nn.Module):
    spec: ClipImage
    dtype: DTypeLike
    remat: bool

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        block, patch = self.spec.tower.block(self.dtype), self.spec.patch
        batch, side = len(pixels), pixels.shape[1] // patch
        x = self.spec.pictures.normalize(pixels).reshape(batch, side, patch, side, patch, 3)
        x = x.swapaxes(2, 3).reshape(batch, side * side, -1)
        x = nn.Dense(block.width, use_bias=False, dtype=self.dtype, name="patch_embedding")(x)
        summary = self.param("class_embedding", nn.initializers.zeros, (block.width,))
        x = jnp.concatenate([jnp.tile(summary, (batch, 1, 1)), x], axis=1)
        x += nn.Embed(x.shape[1], block.width, name="position_embedding").embedding
        x = block.norm("pre_layrnorm")(x)  # the checkpoint's spelling
        layer: Any = nn.remat(TransformerBlock) if self.remat else TransformerBlock
        for index in range(self.spec.tower.layers):
            x = layer(block, name=f"layers.{index}")(x, jnp.ones((1, 1, x.shape[1]), bool))
        project = nn.Dense(
            self.spec.projection, use_bias=False, dtype=self.dtype, name="projection"
        )
        return project(block.norm("post_layernorm")(x[:, 0])).astype(jnp.float32)


class ClipText(nn.Module):
    """Token ids [B, N] -> a feature for each [B, N, F]. Padding after a text changes nothing."""

    tower: Tower
    vocabulary_size: int
    max_tokens: int

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        block, length = self.tower.block(jnp.float32), ids.shape[1]
        x = nn.Embed(self.vocabulary_size, block.width, name="token_embedding")(ids)
        x += nn.Embed(self.max_tokens, block.width, name="position_embedding").embedding[:length]
        for index in range(self.tower.layers):
            x = TransformerBlock(block, name=f"layers.{index}")(
                x, jnp.tri(length, dtype=bool)[None]
            )
        return block.norm("final_layer_norm")(x)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["ClipText", Weights]:
        tower, weights = Tower.read(files, "text", default_heads=8)
        sizes = len(weights["token_embedding.weight"]), len(weights["position_embedding.weight"])
        return ClipText(tower, *sizes), weights
