"""What extraction and fine-tuning need to know of a visual backbone."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.typing import DTypeLike

from whenwhat_core.backbones.pictures import Pictures


class Backbone(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A network's sizes and preprocessing, without its weights."""

    pictures: Pictures

    # The frames that make one row of features, in steps from the row's start.
    offsets: ClassVar[tuple[float, ...]] = (0.0,)

    def prepare(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """One row's input, from its frames."""
        return self.pictures.fit(frames[0])

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        """Maps a batch of inputs to features [B, F] or, from a detector, [B, R, F].

        With `remat`, a gradient computes each block again and so keeps little in memory.
        """
        raise NotImplementedError

    def blank_input(self) -> np.ndarray:
        """A batch of one."""
        return self.prepare([np.zeros((8, 8, 3), np.uint8)] * len(self.offsets))[None]
