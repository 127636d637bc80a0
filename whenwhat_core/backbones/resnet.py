"""ResNet (He et al., 2016), from the files of transformers or torchvision."""

import itertools
import re

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from whenwhat_core.backbones.base import Backbone, Family
from whenwhat_core.backbones.pictures import Pictures, side_of
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import Tensor, Weights, count, renamed

# Each block's convolutions as (outputs, kernel size), for each stage.
Stages = tuple[tuple[tuple[tuple[int, int], ...], ...], ...]


class Trunk(nn.Module):
    """Normalised pictures [B, H, W, 3] -> the last stage's map [B, H / 32, W / 32, F]."""

    stem: int
    stages: Stages
    dtype: DTypeLike

    def _convolve(self, name: str, x: Array, width: int, size: int, stride: int = 1) -> Array:
        if size == 1:
            return nn.Dense(width, dtype=self.dtype, name=name)(x[:, ::stride, ::stride])
        return nn.Conv(width, (size, size), stride, size // 2, dtype=self.dtype, name=name)(x)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(self._convolve("conv1", x, self.stem, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate(self.stages, start=1):
            for index, convolutions in enumerate(blocks):
                name, stride = f"layer{stage}.{index}", 2 if index == 0 and stage > 1 else 1
                skip, width = x, convolutions[-1][0]
                if stride > 1 or x.shape[-1] != width:
                    skip = self._convolve(f"{name}.downsample.0", x, width, 1, stride)
                strided = [size for _, size in convolutions].index(3) + 1  # the first 3 x 3
                for number, shape in enumerate(convolutions, start=1):
                    x = self._convolve(
                        f"{name}.conv{number}", x, *shape, stride if number == strided else 1
                    )
                    x = nn.relu(x + skip if number == len(convolutions) else x)
        return x


def _fold_batch_norm(weights: Weights, name: str) -> Weights:
    """A convolution's kernel and bias, with the batch norm that follows it folded in."""
    norm = re.sub(r"conv(\d)$", r"bn\1", name).replace("downsample.0", "downsample.1")
    kernel = weights[f"{name}.weight"]
    gain, shift, mean, variance = (
        weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )

    def scale() -> np.ndarray:
        return gain.read() / np.sqrt(variance.read() + 1e-5)

    return {
        f"{name}.weight": Tensor(
            kernel.shape, lambda: kernel.read() * scale()[:, None, None, None]
        ),
        f"{name}.bias": Tensor(shift.shape, lambda: shift.read() - scale() * mean.read()),
    }


def read_trunk(weights: Weights) -> tuple[int, Stages, Weights]:
    """From torchvision's names: the sizes, and the weights with each batch norm folded in."""
    folded: Weights = {}
    for key, kernel in weights.items():
        if len(kernel.shape) == 4:
            folded |= _fold_batch_norm(weights, key.removesuffix(".weight"))

    def block(name: str) -> tuple[tuple[int, int], ...]:
        kernels = [folded.get(f"{name}.conv{number}.weight") for number in (1, 2, 3)]
        return tuple((len(kernel), kernel.shape[-1]) for kernel in kernels if kernel is not None)

    depths = itertools.takewhile(bool, (count(folded, f"layer{n}.") for n in itertools.count(1)))
    stages = tuple(
        tuple(block(f"layer{stage}.{index}") for index in range(depth))
        for stage, depth in enumerate(depths, start=1)
    )
    return len(folded["conv1.weight"]), stages, folded


class ResNet(Backbone, frozen=True, kw_only=True):
    """A frame's feature is the mean of the last map."""

    stem: int
    stages: Stages

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return _Pooled(self, dtype)

    @staticmethod
    def read(files: PretrainedFiles) -> tuple["ResNet", Weights]:
        weights, pictures = files.weights, Pictures()
        if files.config.get("model_type") == "resnet":
            for option in ("downsample_in_first_stage", "downsample_in_bottleneck"):
                if files.config.get(option):
                    raise ValueError(f"{option} is not supported")
            size = side_of(files.preprocessor["size"])
            short_side = int(size / files.preprocessor["crop_pct"])
            pictures = Pictures.of_processor(files.preprocessor, short_side=short_side, crop=size)
            weights = renamed(weights, _TO_TORCHVISION)
        stem, stages, weights = read_trunk(weights)
        return ResNet(pictures=pictures, stem=stem, stages=stages), renamed(
            weights, [("^", "trunk.")]
        )


class _Pooled(nn.Module):
    spec: ResNet
    dtype: DTypeLike

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        trunk = Trunk(self.spec.stem, self.spec.stages, self.dtype, name="trunk")
        return trunk(self.spec.pictures.normalize(pixels)).mean((1, 2), dtype=jnp.float32)


_TO_TORCHVISION = [
    (r"^resnet\.", ""),
    (r"^embedder\.embedder", "layer.0"),
    *((rf"^encoder\.stages\.{n}\.layers", f"layer{n + 1}") for n in range(4)),
    *((rf"layer\.{n}\.convolution", f"conv{n + 1}") for n in range(3)),
    *((rf"layer\.{n}\.normalization", f"bn{n + 1}") for n in range(3)),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]

FAMILY = Family("ResNet", image={"resnet": ResNet.read}, telltale_weight="layer1.0.conv1.weight")
