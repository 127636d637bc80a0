"""The stack of transformer blocks that CLIP, SigLIP, BERT and Whisper are built around."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import msgspec
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import Weights, attention_names, count, renamed, under
from whenwhat_core.nn.layers import BlockConfig, TransformerBlock

# From the names of transformers to those of `BlockConfig`.
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
}
TOWER_NAMES = [
    (r"^(embeddings|encoder)\.", ""),
    *attention_names("self_attn", "attend.attention"),
    (r"layer_norm1", "attend.residual.norm"),
    (r"layer_norm2", "feed_forward.residual.norm"),
    (r"mlp\.fc1", "feed_forward.inner"),
    (r"mlp\.fc2", "feed_forward.out"),
]


class Stack(msgspec.Struct, frozen=True):
    width: int
    heads: int
    hidden: int
    layers: int
    activation: str
    epsilon: float = 1e-5
    norm_first: bool = True

    @staticmethod
    def of(config: dict[str, Any], weights: Weights, *, norm_first: bool = True) -> "Stack":
        """From a config of transformers, and weights that already have our names."""
        if (activation := config["hidden_act"]) not in _ACTIVATIONS:
            raise ValueError(f"the activation {activation} is not supported")
        hidden, width = weights["layers.0.feed_forward.inner.weight"].shape
        return Stack(
            width=width,
            heads=config["num_attention_heads"],
            hidden=hidden,
            layers=count(weights, "layers."),
            activation=_ACTIVATIONS[activation],
            epsilon=config["layer_norm_eps"],
            norm_first=norm_first,
        )

    def block(self, dtype: DTypeLike = jnp.float32) -> BlockConfig:
        settings = msgspec.structs.asdict(self)
        del settings["layers"]
        return BlockConfig(**settings, dtype=dtype)

    def run(
        self, x: Array, mask: Array | None, dtype: DTypeLike = jnp.float32, *, remat: bool = False
    ) -> Array:
        """Adds the blocks to the calling module, and applies them to x [B, N, D]."""
        mask = jnp.ones((1, 1, x.shape[1]), bool) if mask is None else mask
        layer: Any = nn.remat(TransformerBlock) if remat else TransformerBlock
        for index in range(self.layers):
            x = layer(self.block(dtype), name=f"layers.{index}")(x, mask)
        return x


def read_tower(
    files: PretrainedFiles, tower: str, defaults: dict[str, Any]
) -> tuple[Stack, Weights]:
    """The "vision" or "text" tower of CLIP or SigLIP, whose configs leave out their defaults."""
    config = defaults | (files.config.get(f"{tower}_config") or files.config)
    # A tower that was saved by itself may have no prefix.
    weights = renamed(under(files.weights, f"{tower}_model.") or files.weights, TOWER_NAMES)
    return Stack.of(config, weights), weights


def patches(pictures: Array, size: int) -> Array:
    """[B, H, H, 3] -> [B, patches, size x size x 3]. A partial patch at an edge is unused."""
    batch, side = len(pictures), pictures.shape[1] // size
    x = pictures[:, : side * size, : side * size].reshape(batch, side, size, side, size, 3)
    return x.swapaxes(2, 3).reshape(batch, side * side, -1)


def embed_tokens(
    ids: Array, positions: Array, vocabulary_size: int, max_tokens: int, width: int
) -> Array:
    """Adds token and position embeddings to the calling module: [B, N] -> [B, N, width]."""
    tokens = nn.Embed(vocabulary_size, width, name="token_embedding")(ids)
    return tokens + nn.Embed(max_tokens, width, name="position_embedding")(positions)


def same_text(positions: Array) -> Array:
    """[B, N] -> the attention mask [B, N, N] of texts that are packed end to end.

    positions   0 1 2 0 1 0 0
    text        1 1 1 2 2 3 4    each token of padding is a text of its own
    """
    text = (positions == 0).cumsum(1)
    return text[:, :, None] == text[:, None]


def embedding_sizes(weights: Weights) -> tuple[int, int]:
    """The `vocabulary_size` and `max_tokens` of `embed_tokens`."""
    return len(weights["token_embedding.weight"]), len(weights["position_embedding.weight"])


def logit_scale(weights: Weights) -> float | None:
    """The factor from a cosine to a logit, which the weights store as its logarithm."""
    return math.exp(weights["logit_scale"].read().item()) if "logit_scale" in weights else None
