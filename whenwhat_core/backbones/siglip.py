"""SigLIP's image and text towers (Zhai et al., 2023), from the files of transformers.

The fixed-size models of SigLIP 2 (Tschannen et al., 2025) differ only in their tokenizer.
"""

import math
import string
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones import transformer
from whenwhat_core.backbones.base import Backbone, Family, TextTower
from whenwhat_core.backbones.pictures import Pictures, side_of
from whenwhat_core.backbones.pretrained import TOKENIZER_FILE, PretrainedFiles, Tokenizer
from whenwhat_core.backbones.weights import Tensor, Weights, renamed
from whenwhat_core.io.files import read_json
from whenwhat_core.nn.layers import Attention, FeedForwardLayer

_DEFAULTS = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "num_attention_heads": 12}
FAST_SIDE = 10 / 14  # the share of a picture's side that the fast variant keeps
_HEAD_NAMES = [
    (r"^head\.probe", "probe"),
    (r"^head\.attention\.out_proj", "head.attention.out"),
    (r"^head\.layernorm", "head.feed_forward.residual.norm"),
]


class SiglipImage(Backbone, frozen=True, kw_only=True):
    """A frame's feature is its embedding in the space that it shares with text."""

    tower: transformer.Stack
    patch: int

    takes_int8: ClassVar[bool] = True

    def prepare(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The whole picture is squashed to a square; nothing is cropped."""
        return self.pictures.resize(frames[0], self.pictures.short_side, self.pictures.short_side)

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _ImageNetwork(self, dtype, remat)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["SiglipImage", Weights]:
        settings = files.preprocessor
        tower, weights = transformer.read_tower(files, "vision", _DEFAULTS)
        # PyTorch's own attention, which the head uses, joins the three projections.
        for kind in ("weight", "bias"):
            joined = weights[f"head.attention.in_proj_{kind}"]
            for index, name in enumerate(("query", "key", "value")):
                weights[f"head.attention.{name}.{kind}"] = _third(joined, index)
        side, patch = side_of(settings["size"]), weights["patch_embedding.weight"].shape[-1]
        if files.fast:
            grid = round(FAST_SIDE * (side // patch))
            positions = _resized(weights["position_embedding.weight"], grid)
            side, weights["position_embedding.weight"] = grid * patch, positions
        pictures = Pictures.of_processor(settings, short_side=side, crop=None)
        spec = SiglipImage(pictures=pictures, tower=tower, patch=patch)
        return spec, renamed(weights, _HEAD_NAMES)


def _resized(positions: Tensor, grid: int) -> Tensor:
    """Position embeddings, interpolated to grid x grid patches."""
    count, width = positions.shape

    def load() -> np.ndarray:
        square = positions.read().reshape(math.isqrt(count), -1, width)
        resized = jax.image.resize(square, (grid, grid, width), "cubic", antialias=False)
        return np.asarray(resized).reshape(-1, width)

    return Tensor((grid * grid, width), load)


def _third(joined: Tensor, index: int) -> Tensor:
    return Tensor((len(joined) // 3, *joined.shape[1:]), lambda: np.split(joined.read(), 3)[index])


class _ImageNetwork(nn.Module):
    spec: SiglipImage
    dtype: DTypeLike
    remat: bool

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        spec, block = self.spec, self.spec.tower.block(self.dtype)
        x = transformer.patches(spec.pictures.normalize(pixels), spec.patch)
        x = nn.Dense(block.width, dtype=self.dtype, name="patch_embedding")(x)
        x += nn.Embed(x.shape[1], block.width, name="position_embedding").embedding
        x = block.norm("post_layernorm")(spec.tower.run(x, None, self.dtype, remat=self.remat))

        # Attention pooling: one learned query reads all the patches.
        probe = self.param("probe", nn.initializers.zeros, (1, 1, block.width))
        attention = Attention(block, name="head.attention")
        everywhere = jnp.ones((1, 1, x.shape[1]), bool)
        x = attention(
            jnp.tile(probe, (len(x), 1, 1)), attention.project_keys_values(x, x), everywhere
        )
        return FeedForwardLayer(block, name="head.feed_forward")(x)[:, 0].astype(jnp.float32)


class _TextNetwork(nn.Module):
    """As in training, padding is attended to, and the last position sums up the text."""

    stack: transformer.Stack
    vocabulary_size: int
    max_tokens: int
    projection: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, ids: Array, positions: Array) -> tuple[Array, Array]:
        sizes = self.vocabulary_size, self.max_tokens, self.stack.width
        x = transformer.embed_tokens(ids, positions, *sizes)
        x = self.stack.run(x, transformer.same_text(positions), self.dtype)
        x = self.stack.block().norm("final_layer_norm")(x)
        return x, nn.Dense(self.projection, name="head")(x)


def _without_punctuation(text: str) -> str:
    """The first SigLIP's clean-up. Its tokenizer.json does most of it, but keeps / < and >."""
    return text.lower().translate(str.maketrans("", "", string.punctuation))


def read_text_tower(files: PretrainedFiles) -> tuple[TextTower, Weights]:
    tokenizer_file = files.path(TOKENIZER_FILE)
    settings = read_json(files.path("tokenizer_config.json"), dict)
    pad = settings["pad_token"]
    is_first_siglip = settings.get("tokenizer_class") == "SiglipTokenizer"
    stack, weights = transformer.read_tower(files, "text", _DEFAULTS)
    vocabulary_size, max_tokens = transformer.embedding_sizes(weights)
    projection, bias = len(weights["head.weight"]), files.weights.get("logit_bias")
    tower = TextTower(
        module=_TextNetwork(stack, vocabulary_size, max_tokens, projection),
        pool=lambda _, outputs: outputs[-1],
        tokenizer=Tokenizer(
            tokenizer_file,
            max_tokens,
            pad_token=pad["content"] if isinstance(pad, dict) else pad,
            clean=_without_punctuation if is_first_siglip else str.lower,
        ),
        width=stack.width,
        embedding_width=projection,
        fixed_length=True,
        logit_scale=transformer.logit_scale(files.weights),
        logit_bias=None if bias is None else bias.read().item(),
    )
    return tower, weights


FAMILY = Family(
    "SigLIP (with SigLIP 2's fixed-size models)",
    image={"siglip": SiglipImage.read, "siglip_vision_model": SiglipImage.read},
    text={"siglip": read_text_tower, "siglip_text_model": read_text_tower},
)
