"""The Video Swin Transformer (Liu et al., 2022), from the weights of torchvision's swin3d."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.base import Backbone, Family
from whenwhat_core.backbones.pictures import Pictures
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import Weights, count
from whenwhat_core.nn.layers import BlockConfig, gelu

Shape = tuple[int, ...]  # time, height, width


class VideoSwin(Backbone, frozen=True, kw_only=True):
    """A row's feature is the last stage's maximum over space, averaged over eight frames."""

    patch: Shape
    window: Shape
    width: int  # of the first stage
    depths: Shape
    heads: Shape

    # At a step of half a second, these are as close together as Kinetics' training frames.
    offsets: ClassVar[tuple[float, ...]] = tuple(frame / 8 for frame in range(8))

    def prepare(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([self.pictures.fit(frame) for frame in frames])

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _Network(self, dtype, remat)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["VideoSwin", Weights]:
        """The published sizes all share a window and a crop; a config.json may give others."""
        weights, config = files.weights, files.config
        stages = range(0, count(weights, "features."), 2)
        width, _, *patch = weights["patch_embed.proj.weight"].shape
        tables = [weights[f"features.{n}.0.attn.relative_position_bias_table"] for n in stages]
        spec = VideoSwin(
            pictures=Pictures(
                short_side=config.get("resize_size", 256),
                crop=config.get("crop_size", 224),
                filter="point",
            ),
            patch=tuple(patch),
            window=tuple(config.get("window_size", (8, 7, 7))),
            width=width,
            depths=tuple(count(weights, f"features.{n}.") for n in stages),
            heads=tuple(table.shape[1] for table in tables),
        )
        return spec, weights


def _tiles(x: Any, tile: Shape) -> Any:
    """[B, T, H, W, D] -> [B, T', H', W', places in a tile, D], with zeros past the ends."""
    padding = [(0, -size % side) for size, side in zip(x.shape[1:4], tile, strict=True)]
    x = x.__array_namespace__().pad(x, [(0, 0), *padding, (0, 0)])
    t, h, w = (size // side for size, side in zip(x.shape[1:4], tile, strict=True))
    x = x.reshape(len(x), t, tile[0], h, tile[1], w, tile[2], -1).transpose(0, 1, 3, 5, 2, 4, 6, 7)
    return x.reshape(len(x), t, h, w, math.prod(tile), -1)


def _untiled(x: Array, tile: Shape) -> Array:
    sizes = [number * side for number, side in zip(x.shape[1:4], tile, strict=True)]
    x = x.reshape(*x.shape[:4], *tile, -1).transpose(0, 1, 4, 2, 5, 3, 6, 7)
    return x.reshape(len(x), *sizes, -1)


class _WindowAttention(nn.Module):
    block: BlockConfig
    window: Shape
    shifted: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        sizes, heads, dtype = np.array(x.shape[1:4]), self.block.heads, self.block.dtype
        window = tuple(np.minimum(self.window, sizes).tolist())
        shift = np.where(sizes > self.window, np.array(self.window) // 2, 0) * self.shifted
        padded = sizes + -sizes % window
        x = jnp.pad(x, [(0, 0), *((0, more) for more in padded - sizes), (0, 0)])
        x = _tiles(jnp.roll(x, -shift, (1, 2, 3)), window)

        projected = nn.Dense(3 * self.block.width, dtype=dtype, name="qkv")(x)
        # All windows share one batch axis, as XLA limits how many a matrix product may have.
        projected = projected.reshape(len(x), -1, x.shape[-2], 3, heads, x.shape[-1] // heads)
        projected = projected.swapaxes(-2, -4)
        queries, keys, values = jnp.unstack(projected, axis=-3)
        logits = jnp.einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, keys)
        logits = logits.astype(jnp.float32) + self._relative_bias(math.prod(window))
        if shift.any():
            # Tokens that the roll wrapped around must not attend to those that they now adjoin.
            carried = np.indices(tuple(padded)).transpose(1, 2, 3, 0) < shift
            part = np.roll(carried @ np.array([1, 2, 4]), -shift, (0, 1, 2))
            part = jnp.asarray(_tiles(part[None, ..., None], window)).reshape(-1, 1, x.shape[-2])
            logits -= 100.0 * (part[..., None] != part[..., None, :])
        x = (jax.nn.softmax(logits).astype(dtype) @ values).swapaxes(-2, -3).reshape(x.shape)
        x = _untiled(nn.Dense(self.block.width, dtype=dtype, name="proj")(x), window)
        return jnp.roll(x, shift, (1, 2, 3))[:, : sizes[0], : sizes[1], : sizes[2]]

    def _relative_bias(self, places: int) -> Array:
        """[heads, places, places]. A smaller window uses the first places of the full one."""
        reach = 2 * np.array(self.window) - 1
        shape = (int(reach.prod()), self.block.heads)
        table = self.param("relative_position_bias_table", nn.initializers.zeros, shape)
        codes = jnp.asarray(np.ravel_multi_index(np.indices(self.window).reshape(3, -1), reach))
        return jnp.asarray(table).T[:, codes[:places, None] - codes[:places] + codes[-1]]


class _Block(nn.Module):
    block: BlockConfig
    window: Shape
    shifted: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        block = self.block
        x += _WindowAttention(block, self.window, self.shifted, name="attn")(block.norm("norm1")(x))
        hidden = nn.Dense(block.hidden, dtype=block.dtype, name="mlp.0")(block.norm("norm2")(x))
        return x + nn.Dense(block.width, dtype=block.dtype, name="mlp.3")(gelu(hidden))


class _Network(nn.Module):
    spec: VideoSwin
    dtype: DTypeLike
    remat: bool

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        spec = self.spec
        x = _tiles(spec.pictures.normalize(pixels), spec.patch)
        x = nn.Dense(spec.width, dtype=self.dtype, name="patch_embed.proj")(
            x.reshape(*x.shape[:4], -1)
        )
        layer: Any = nn.remat(_Block) if self.remat else _Block
        for stage, (depth, heads) in enumerate(zip(spec.depths, spec.heads, strict=True)):
            width = spec.width * 2**stage
            block = BlockConfig(width=width, heads=heads, hidden=4 * width, dtype=self.dtype)
            if stage == 0:
                x = block.norm("patch_embed.norm")(x)
            else:  # four neighbours become one token, listed column by column
                name = f"features.{2 * stage - 1}"
                x = _tiles(x, (1, 2, 2))[..., np.array([0, 2, 1, 3]), :]
                x = block.norm(f"{name}.norm")(x.reshape(*x.shape[:4], -1))
                x = nn.Dense(width, use_bias=False, dtype=self.dtype, name=f"{name}.reduction")(x)
            for index in range(depth):
                x = layer(block, spec.window, index % 2 == 1, name=f"features.{2 * stage}.{index}")(
                    x
                )
        x = block.norm("norm")(x).reshape(*x.shape[:2], -1, x.shape[-1])
        # The gradient of `max` is NaN if the compiler computes x again with other rounding.
        largest = jax.nn.one_hot(x.argmax(2), x.shape[2], axis=2, dtype=x.dtype)
        return (x * largest).sum(2).mean(1, dtype=jnp.float32)


FAMILY = Family(
    "torchvision's Video Swin",
    image={"swin3d": VideoSwin.read},
    telltale_weight="features.0.0.attn.relative_position_bias_table",
)
