"""From a decoded frame to a network's input, as each publisher's own preprocessing does it."""

from typing import Any, Literal

import jax.numpy as jnp
import msgspec
import numpy as np
from jax import Array
from PIL import Image

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Pictures(msgspec.Struct, frozen=True, kw_only=True):
    """Resizes the short side, crops the centre and normalises. The defaults are ImageNet's."""

    short_side: int = 256
    long_side: int | None = None  # at most
    crop: int | None = 224
    # Pillow's filters antialias. "point" is bilinear without antialiasing, as in torchvision's
    # video models.
    filter: Literal["bilinear", "bicubic", "point"] = "bilinear"
    # torchvision rounds a crop's offset to even, and transformers down.
    offset_to_even: bool = True
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @staticmethod
    def of_processor(settings: dict[str, Any], **sizes: Any) -> "Pictures":
        """From the settings of an image processor of transformers."""
        return Pictures(
            **sizes,
            filter="bicubic"
            if settings.get("resample") == Image.Resampling.BICUBIC
            else "bilinear",
            offset_to_even=False,
            mean=tuple(settings["image_mean"]),
            std=tuple(settings["image_std"]),
        )

    def resize(self, frame: np.ndarray, height: int, width: int) -> np.ndarray:
        if self.filter == "point":
            return _interpolate(frame, height, width)
        resample = Image.Resampling[self.filter.upper()]
        return np.asarray(Image.fromarray(frame).resize((width, height), resample))

    def fit(self, frame: np.ndarray) -> np.ndarray:
        """uint8 [height, width, 3], resized and cropped on the host."""
        short, long = sorted(frame.shape[:2])
        target: float = self.short_side
        if self.long_side and long / short * target > self.long_side:
            target = self.long_side * short / long
        size = (round(target), int(target * long / short))
        height, width = size if frame.shape[0] <= frame.shape[1] else size[::-1]
        frame = self.resize(frame, height, width)
        if self.crop is None:
            return frame
        rounding: Any = round if self.offset_to_even else int
        top, left = (rounding((side - self.crop) / 2) for side in (height, width))
        return frame[top : top + self.crop, left : left + self.crop]

    def normalize(self, pixels: Array) -> Array:
        """Runs on the device, so that pictures are sent there as uint8."""
        return (pixels.astype(jnp.float32) / 255 - jnp.array(self.mean)) / jnp.array(self.std)


def side_of(size: int | dict[str, int]) -> int:
    """transformers writes a size as a number in old files, and by name in new ones."""
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _interpolate(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    for axis, size in ((1, width), (0, height)):
        before = frame.shape[axis]
        places = ((np.arange(size, dtype=np.float32) + 0.5) * (before / size) - 0.5).clip(0)
        low = places.astype(int)
        share = (places - np.floor(places)).reshape(-1, *[1] * (2 - axis))
        high = np.minimum(low + 1, before - 1)
        frame = frame.take(low, axis) * (1 - share) + frame.take(high, axis) * share
    return frame.round().astype(np.uint8)
