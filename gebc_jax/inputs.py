"""What the model reads.

The shapes, here and throughout the package:

    B windows    T frames     R regions in a frame    F feature width    D model width
    C captions of a window    N words                 L prefix tokens    U vocabulary size
"""

from typing import NamedTuple

import numpy as np
from chex import Array

from whenwhat_core.nn.masking import UNKNOWN

END = UNKNOWN + 1  # the id that ends a caption


class Frames(NamedTuple):
    features: Array  # [B, T, F]; regions [B, T, R, F]; for a fine-tuned backbone, its pictures
    times: Array  # [B, T] seconds from the boundary or, with a window per field, from its start
    mask: Array  # [B, T]


class Windows(NamedTuple):
    """The prefix, and the captions that are wanted from it."""

    frames: dict[str, Frames]  # by the setting that names the features
    label: Array  # [B, ?] the boundary's type as word ids, or one unknown word if it is not given
    fields: Array  # [B, C] 0 subject, 1 before, 2 after


class Captions(NamedTuple):
    """Each window's captions packed end to end, and then padding.

    words     a  b  END  c  END  0
    caption   0  0  0    1  1    0
    position  0  1  2    0  1    0
    """

    words: Array  # [B, N] ids
    caption: Array  # [B, N] which of the window's C captions a word is in
    position: Array  # [B, N] its position in that caption

    @staticmethod
    def pack(ids: np.ndarray, length: int | None = None) -> "Captions":
        """From padded captions [B, C, ?]. `length` must hold any window's words."""
        window, caption, position = np.nonzero(ids)
        counts = np.bincount(window, minlength=len(ids))
        packed = np.zeros((3, len(ids), length or counts.max()), np.int32)
        place = np.arange(len(window)) - (counts.cumsum() - counts)[window]
        packed[:, window, place] = ids[window, caption, position], caption, position
        return Captions(*packed)


class Example(NamedTuple):
    windows: Windows
    captions: Captions | None  # None in prediction
