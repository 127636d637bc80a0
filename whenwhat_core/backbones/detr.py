"""Regions of a keyframe from DETR (Carion et al., 2020), from the files of transformers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.base import Backbone, Family
from whenwhat_core.backbones.pictures import Pictures, side_of
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.resnet import Stages, Trunk, read_trunk
from whenwhat_core.backbones.weights import Weights, attention_names, count, renamed, under
from whenwhat_core.nn.layers import Attention, BlockConfig, FeedForwardLayer, sinusoids

REGIONS = 10
_TRUNK = "model.backbone.conv_encoder.model."


class Detr(Backbone, frozen=True, kw_only=True):
    """The ten most confident boxes, best first, each as the mean of the ResNet's map inside it."""

    stem: int
    stages: Stages
    width: int
    heads: int
    hidden: int
    encoder_layers: int
    decoder_layers: int
    queries: int
    classes: int  # the last is "no object"

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _Network(self, dtype)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["Detr", Weights]:
        config, settings = files.config, files.preprocessor
        if config.get("dilation"):
            raise ValueError("dilation is not supported")
        stem, stages, trunk = read_trunk(under(files.weights, _TRUNK))
        weights = renamed(files.weights, _NAMES) | renamed(trunk, [("^", "trunk.")])
        size = settings["size"]
        long_side = settings.get("max_size") or size["longest_edge"]
        spec = Detr(
            pictures=Pictures.of_processor(
                settings, short_side=side_of(size), long_side=long_side, crop=None
            ),
            stem=stem,
            stages=stages,
            width=config["d_model"],
            heads=config["encoder_attention_heads"],
            hidden=config["encoder_ffn_dim"],
            encoder_layers=count(weights, "encoder.layers."),
            decoder_layers=count(weights, "decoder.layers."),
            queries=config["num_queries"],
            classes=len(weights["class_labels_classifier.bias"]),
        )
        return spec, weights


_NAMES = [
    (r"^model\.", ""),
    *attention_names("self_attn", "self_attn"),
    *attention_names("encoder_attn", "encoder_attn"),
    (r"\.fc1\.", ".feed_forward.inner."),
    (r"\.fc2\.", ".feed_forward.out."),
    (r"\.final_layer_norm\.", ".feed_forward.residual.norm."),
]


class _Layer(nn.Module):
    """Unlike in our own blocks, positions are added to the queries and keys, but not the values."""

    block: BlockConfig

    @nn.compact
    def __call__(self, x: Array, positions: Array, memory: tuple[Array, Array] | None) -> Array:
        for name in ("self_attn", "encoder_attn") if memory else ("self_attn",):
            values, places = memory if memory and name == "encoder_attn" else (x, positions)
            attention = Attention(self.block, name=name)
            mask = jnp.ones((1, 1, values.shape[1]), bool)
            update = attention(
                x + positions, attention.project_keys_values(values + places, values), mask
            )
            x = self.block.norm(f"{name}_layer_norm")(x + update)
        return FeedForwardLayer(self.block, name="feed_forward")(x)


class _Network(nn.Module):
    spec: Detr
    dtype: DTypeLike

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        spec, dtype = self.spec, self.dtype
        block = BlockConfig(
            width=spec.width,
            heads=spec.heads,
            hidden=spec.hidden,
            activation="relu",
            norm_first=False,
            dtype=dtype,
        )
        maps = Trunk(spec.stem, spec.stages, dtype, name="trunk")(spec.pictures.normalize(pixels))
        batch, height, width, _ = maps.shape
        grid = (jnp.indices((height, width)).transpose(1, 2, 0) + 1) / jnp.array([height, width])
        places = sinusoids(2 * jnp.pi * grid, spec.width // 2).reshape(height * width, -1)
        memory = nn.Dense(spec.width, dtype=dtype, name="input_projection")(maps)
        memory = memory.reshape(batch, height * width, -1)
        for index in range(spec.encoder_layers):
            memory = _Layer(block, name=f"encoder.layers.{index}")(memory, places, None)
        queries = nn.Embed(spec.queries, spec.width, name="query_position_embeddings").embedding
        x = jnp.zeros((batch, *queries.shape), dtype)
        for index in range(spec.decoder_layers):
            x = _Layer(block, name=f"decoder.layers.{index}")(x, queries, (memory, places))
        x = block.norm("decoder.layernorm")(x).astype(jnp.float32)

        classes = jax.nn.softmax(nn.Dense(spec.classes, name="class_labels_classifier")(x))
        _, best = jax.lax.top_k(classes[..., :-1].max(-1), min(REGIONS, spec.queries))
        x = jnp.take_along_axis(x, best[..., None], axis=1)
        for index in range(2):
            x = nn.relu(nn.Dense(spec.width, name=f"bbox_predictor.layers.{index}")(x))
        boxes = nn.sigmoid(nn.Dense(4, name="bbox_predictor.layers.2")(x))
        across = _shares(boxes[..., 0], boxes[..., 2], width)
        down = _shares(boxes[..., 1], boxes[..., 3], height)
        return jnp.einsum("bry,brx,byxf->brf", down, across, maps.astype(jnp.float32))


def _shares(centre: Array, size: Array, cells: int) -> Array:
    """How much of an interval inside [0, 1] falls in each of equal cells: [...] -> [..., cells]."""
    low, high = (centre - size / 2)[..., None], (centre + size / 2)[..., None]
    overlaps = jnp.diff(jnp.clip(jnp.linspace(0, 1, cells + 1), low, high))
    return overlaps / jnp.maximum(overlaps.sum(-1, keepdims=True), 1e-12)


FAMILY = Family("DETR", image={"detr": Detr.read})
