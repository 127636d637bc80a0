"""What the rest of the library needs to know of an image tower and of a text tower."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.typing import DTypeLike

from whenwhat_core.backbones.pictures import Pictures
from whenwhat_core.backbones.pretrained import PretrainedFiles, Tokenizer
from whenwhat_core.backbones.weights import Weights


class Backbone(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """An image tower's sizes and preprocessing, without its weights."""

    pictures: Pictures

    # The frames that make one row of features, in steps from the row's start.
    offsets: ClassVar[tuple[float, ...]] = (0.0,)
    # Whether its blocks, `layers.N`, are known to give nearly the same features in int8.
    takes_int8: ClassVar[bool] = False

    def prepare(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """One row's input, from its frames."""
        return self.pictures.fit(frames[0])

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        """Maps a batch of inputs to features [B, F] or, from a detector, [B, R, F].

        With `remat`, the backward pass recomputes each block, which saves memory.
        """
        raise NotImplementedError

    def blank_input(self) -> np.ndarray:
        """A batch of one."""
        return self.prepare([np.zeros((8, 8, 3), np.uint8)] * len(self.offsets))[None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTower:
    """A text network and its tokenizer, without the weights."""

    # Maps ids and positions [B, N] to token features [B, N, width] and outputs
    # [B, N, embedding_width]. A row holds several texts, each starting at position 0. Its `dtype`
    # is that of its products.
    module: nn.Module
    pool: Callable[[list[int], np.ndarray], np.ndarray]  # one text's ids and outputs -> embedding
    tokenizer: Tokenizer
    width: int
    embedding_width: int
    fixed_length: bool = False  # every text must be padded to the tokenizer's `max_tokens`
    # Where a model has them, the logit of a picture and a text is scale x cosine + bias.
    logit_scale: float | None = None
    logit_bias: float | None = None


ImageReader = Callable[[PretrainedFiles], tuple[Backbone, Weights]]
TextReader = Callable[[PretrainedFiles], tuple[TextTower, Weights]]
SpeechReader = Callable[[PretrainedFiles], tuple[nn.Module, Weights]]


@dataclasses.dataclass(frozen=True)
class Family:
    """One kind of backbone: how its towers are read, by the `model_type` in config.json."""

    name: str
    image: Mapping[str, ImageReader] = dataclasses.field(default_factory=dict)
    text: Mapping[str, TextReader] = dataclasses.field(default_factory=dict)
    speech: Mapping[str, SpeechReader] = dataclasses.field(default_factory=dict)
    # torchvision's files state no type. If they have a weight of this name, the first reader in
    # `image` is used.
    telltale_weight: str = ""
