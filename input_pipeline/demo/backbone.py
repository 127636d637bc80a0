"""A backbone with no weights, for the demo world: colour, outline and motion from the pixels."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from input_pipeline.demo.world import PIXELS
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.pictures import Pictures
from whenwhat_core.errors import InputError

logger = logging.getLogger(__name__)

_OUTLINE = np.linspace(-1.9, 1.9, 6, dtype=np.float32)  # in units of the shape's spread
# Fainter pixels count as background, since compression leaves them all over a video.
_FAINT = 24
_LARGEST_SHAPE = 0.25  # no shape of the demo world covers this share of a frame
# A frame is looked at every so many seconds, in the first so many videos of a folder.
_CHECK_SECONDS, _CHECKED_VIDEOS = 3.0, 10


def describe_frames(frames: np.ndarray) -> np.ndarray:
    """uint8 [T, pixels, pixels, 3] -> [T, 43]. Motion is the change from the frame before."""
    count, pixels = frames.shape[:2]
    brightness = functools.reduce(np.maximum, np.moveaxis(frames, -1, 0))
    peak = brightness.max((1, 2))
    present = peak > 100
    levels = peak.clip(1).astype(np.float32)[:, None, None]
    cover = np.where(brightness > _FAINT, brightness, 0) / levels
    area = cover.sum((1, 2)).clip(1e-6)
    lit = cover.reshape(count, 1, -1) @ frames.reshape(count, -1, 3).astype(np.float32)
    colour = lit[:, 0] / lit.max(-1).clip(1e-6)

    axis = np.arange(pixels, dtype=np.float32)
    profiles = np.stack([cover.sum(1), cover.sum(2)], 1) / area[:, None, None]
    centre = profiles @ axis  # [T, 2]: x and y
    spread = np.sqrt((profiles * (axis - centre[..., None]) ** 2).sum(-1).mean(-1)).clip(0.5)
    # The picture at a grid of points that moves and scales with the shape.
    points = centre[..., None] + spread[:, None, None] * _OUTLINE
    sampling = np.maximum(1 - abs(points[..., None] - axis), 0)
    outline = (sampling[:, 1] @ cover @ sampling[:, 0].swapaxes(1, 2)).reshape(count, -1)

    pose = np.column_stack([centre, 6 * spread]) / pixels
    motion = np.diff(pose, axis=0, prepend=pose[:1]) * np.roll(present, 1)[:, None]
    parts = [3 * colour - 1.5, outline - 0.5, 2 * np.tanh(30 * motion), np.ones((count, 1))]
    return (np.concatenate(parts, -1) * present[:, None]).astype(np.float32)


class DemoBackbone(Backbone, frozen=True, kw_only=True):
    """The same features from a video file. All the work is on the host."""

    pictures: Pictures = Pictures(short_side=PIXELS, crop=PIXELS)

    offsets: ClassVar[tuple[float, ...]] = (-1.0, 0.0)

    def prepare(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        return describe_frames(np.stack([self.pictures.fit(frame) for frame in frames]))[-1]

    def module(self, dtype: DTypeLike = jnp.float32, *, remat: bool = False) -> nn.Module:
        return nn.Sequential([jnp.asarray])


def warn_of_real_videos(videos: Iterable[Path]) -> None:
    """Warns once if the demo's backbone is given more than a shape on a black background.

    The features cannot tell, because they describe any picture as a shape.
    """
    from input_pipeline.video.decoding import frames_of_rows

    for video in itertools.islice(videos, _CHECKED_VIDEOS):
        with contextlib.suppress(InputError):  # extraction reports a video that cannot be read
            frames = (frame for (frame,) in frames_of_rows(video, _CHECK_SECONDS, [0.0]))
            if any((frame.max(-1) > _FAINT).mean() > _LARGEST_SHAPE for frame in frames):
                logger.warning(
                    "A demo run knows only the demo's shapes, and %s shows something else. Its "
                    "answers about that video mean nothing.",
                    video,
                )
                return
