"""A picture, or a moment of a video, as a row of features to search by."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from input_pipeline.features.collection import DEFAULT_STEP, video_file
from input_pipeline.features.extraction import FrameExtractor, extractor
from input_pipeline.features.recipe import Recipe, unit_rows
from input_pipeline.video.clips import picture_at
from input_pipeline.video.timeline import duration_of
from whenwhat_core.errors import InputError


def split_time(argument: str) -> tuple[str, float | None]:
    """`clip.mp4@62.5` or `clip.mp4@1:02.5` -> the path and the seconds. A name may hold an @."""
    path, _, time = argument.rpartition("@")
    if not path or Path(argument).exists():
        return argument, None
    try:
        return path, sum(float(part) * 60**n for n, part in enumerate(time.split(":")[::-1]))
    except ValueError:
        raise InputError(f"{argument} is no file, and {time} is no time such as 1:02.5.") from None


def checked_time(video: Path, seconds: float | None, duration: float) -> float:
    if seconds is not None and not 0 <= seconds <= duration:
        raise InputError(f"{video} has no frame at {seconds:g} s: it lasts {duration:g} s.")
    return duration / 2 if seconds is None else seconds


def _picture(path: Path, seconds: float | None) -> np.ndarray:
    if video_file(path):
        return picture_at(path, checked_time(path, seconds, duration_of(path)))
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, Image.DecompressionBombError):
        raise InputError(f"{path} is neither a video nor a picture such as JPEG or PNG.") from None
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    return np.asarray(on_white.convert("RGB"))


def example_row(path: Path, seconds: float | None, recipe: Recipe) -> np.ndarray:
    """Of length 1."""
    picture, streams = _picture(path, seconds), []
    for stream in recipe.streams:
        own = stream.backbone and extractor(stream.extraction(DEFAULT_STEP).backbone)
        if not isinstance(own, FrameExtractor):
            raise InputError(f"The library has no backbone for pictures, so it cannot read {path}.")
        streams.append(own.still(picture)[None])
    rows, _ = recipe.prepare(streams, [path] * len(streams), None)
    return unit_rows(rows[0].astype(np.float32))
