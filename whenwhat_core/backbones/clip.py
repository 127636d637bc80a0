"""CLIP's image and text towers (Radford et al., 2021), from the files of transformers."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones import transformer
from whenwhat_core.backbones.base import Backbone, Family, TextTower
from whenwhat_core.backbones.pictures import Pictures, side_of
from whenwhat_core.backbones.pretrained import TOKENIZER_FILE, PretrainedFiles, Tokenizer
from whenwhat_core.backbones.weights import Weights

_DEFAULTS = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5, "num_attention_heads": 12}


class ClipImage(Backbone, frozen=True, kw_only=True):
    """A frame's feature is its embedding in the space that it shares with text."""

    tower: transformer.Stack
    patch: int
    projection: int

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _ImageNetwork(self, dtype, remat)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["ClipImage", Weights]:
        settings = files.preprocessor
        tower, weights = transformer.read_tower(files, "vision", _DEFAULTS)
        weights["projection.weight"] = files.weights["visual_projection.weight"]
        spec = ClipImage(
            pictures=Pictures.of_processor(
                settings, short_side=side_of(settings["size"]), crop=side_of(settings["crop_size"])
            ),
            tower=tower,
            patch=weights["patch_embedding.weight"].shape[-1],
            projection=len(weights["projection.weight"]),
        )
        return spec, weights


class _ImageNetwork(nn.Module):
    spec: ClipImage
    dtype: DTypeLike
    remat: bool

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        spec, block = self.spec, self.spec.tower.block(self.dtype)
        x = transformer.patches(spec.pictures.normalize(pixels), spec.patch)
        x = nn.Dense(block.width, use_bias=False, dtype=self.dtype, name="patch_embedding")(x)
        summary = self.param("class_embedding", nn.initializers.zeros, (block.width,))
        x = jnp.concatenate([jnp.tile(summary, (len(x), 1, 1)), x], axis=1)
        x += nn.Embed(x.shape[1], block.width, name="position_embedding").embedding
        x = block.norm("pre_layrnorm")(x)  # the checkpoint's spelling
        x = spec.tower.run(x, None, self.dtype, remat=self.remat)
        project = nn.Dense(spec.projection, use_bias=False, dtype=self.dtype, name="projection")
        return project(block.norm("post_layernorm")(x[:, 0])).astype(jnp.float32)


class _TextNetwork(nn.Module):
    """Attention is causal, so the end token sums up the text."""

    stack: transformer.Stack
    vocabulary_size: int
    max_tokens: int
    projection: int | None  # a text model that was saved by itself may have none
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, ids: Array, positions: Array) -> tuple[Array, Array]:
        sizes = self.vocabulary_size, self.max_tokens, self.stack.width
        x = transformer.embed_tokens(ids, positions, *sizes)
        x = self.stack.run(x, jnp.tril(transformer.same_text(positions)), self.dtype)
        x = self.stack.block().norm("final_layer_norm")(x)
        if self.projection:
            return x, nn.Dense(self.projection, use_bias=False, name="projection")(x)
        return x, x


def read_text_tower(files: PretrainedFiles) -> tuple[TextTower, Weights]:
    tokenizer_file = files.path(TOKENIZER_FILE)
    stack, weights = transformer.read_tower(files, "text", _DEFAULTS | {"num_attention_heads": 8})
    vocabulary_size, max_tokens = transformer.embedding_sizes(weights)
    projection = None
    if kernel := files.weights.get("text_projection.weight"):
        weights["projection.weight"], projection = kernel, len(kernel)
    tower = TextTower(
        module=_TextNetwork(stack, vocabulary_size, max_tokens, projection),
        # The end token also stands for unknown characters. As in transformers, the first is used.
        pool=lambda ids, outputs: outputs[ids.index(ids[-1])],
        tokenizer=Tokenizer(tokenizer_file, max_tokens),
        width=stack.width,
        embedding_width=projection or stack.width,
        logit_scale=transformer.logit_scale(files.weights),
    )
    return tower, weights


FAMILY = Family(
    "CLIP",
    image={"clip": ClipImage.read, "clip_vision_model": ClipImage.read},
    text={"clip": read_text_tower, "clip_text_model": read_text_tower},
)
