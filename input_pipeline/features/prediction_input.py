"""Videos or their features, given to a trained run for prediction."""

import dataclasses
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.config import as_paths
from input_pipeline.demo.backbone import warn_of_real_videos
from input_pipeline.features.origin import Extraction
from input_pipeline.features.readers import ARRAY_SUFFIXES, FeatureSource, read_array_file
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.sources import DEFAULT_STEP, holds_videos
from input_pipeline.video.finding import is_video, locate_videos
from input_pipeline.video.ids import SUBTITLE_SUFFIXES
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path, in_bucket

logger = logging.getLogger(__name__)

_Stream = np.ndarray | str | os.PathLike[str]
Features = _Stream | Sequence[_Stream]


def read_video(
    features: Features,
    recipe: Recipe,
    max_rows: int | None,
    duration: float | None,
    video_id: str | None,
) -> tuple[np.ndarray, float]:
    """The prepared rows, and the seconds that they cover. A video file serves every stream."""
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"The duration must be a positive number of seconds, not {duration}.")
    streams: list[Any] = [features]
    if isinstance(features, str):
        streams = as_paths(features)
    elif isinstance(features, list | tuple):
        streams = list(features)
    if video := video_file(features) or _track_file(features):
        return _from_video_file(video, recipe, max_rows)
    if video_id and len(streams) == 1 and isinstance(streams[0], str | os.PathLike):
        folder = as_path(os.fspath(streams[0]))
        if holds_videos(folder, [video_id]):
            names, files = locate_videos(folder, [video_id])
            return _from_video_file(files[names[video_id]], recipe, max_rows)
    if recipe.network:
        raise InputError("The run has a fine-tuned backbone of its own. Give it the video file.")
    recipe.check_count(len(streams))
    arrays, places, origins = zip(*(_read(each, video_id, recipe) for each in streams), strict=True)
    recipe = recipe.for_source(origins[0])
    if all(origins):
        recipe.check_sources(origins)
    return prepared(arrays, places, recipe, max_rows, duration)


def holds_many(features: str) -> bool:
    """Whether it names a folder or an HDF5 file, rather than one video or its features."""
    paths = as_paths(features)
    return (
        bool(paths)
        and not video_file(features)
        and paths[0].suffix.lower() not in ARRAY_SUFFIXES + SUBTITLE_SUFFIXES
    )


def prepared(
    arrays: Sequence[np.ndarray],
    places: Sequence[str],
    recipe: Recipe,
    max_rows: int | None,
    duration: float | None,
) -> tuple[np.ndarray, float]:
    rows, count = recipe.prepare(arrays, places, max_rows)
    return rows, checked_extent(recipe, count, duration, places[0])


def checked_extent(recipe: Recipe, count: int, duration: float | None, place: object) -> float:
    """The seconds that `count` rows cover, unless the duration contradicts them."""
    if recipe.contradicts(count, duration):
        raise InputError(
            f"{place} has {count} rows, which at the run's step of {recipe.step:g} s are "
            f"{count * recipe.step:g} s, not {duration:g} s. Give features with the run's step."
        )
    return recipe.extent(count, duration, place)


def video_file(features: Features | None) -> Path | None:
    """The path, if it names a video rather than features."""
    if isinstance(features, str | os.PathLike) and not in_bucket(os.fspath(features)):
        path = as_path(os.fspath(features))
        if not path.is_dir() and is_video(path):
            return path
    return None


def _track_file(features: Features) -> Path | None:
    is_track = isinstance(features, str | os.PathLike) and str(features).lower().endswith(
        SUBTITLE_SUFFIXES
    )
    return as_path(str(features)) if is_track else None


def for_videos(recipe: Recipe) -> Recipe:
    return dataclasses.replace(recipe, step=DEFAULT_STEP) if recipe.any_step else recipe


def extractions_of(recipe: Recipe, path: Path) -> list[Extraction]:
    if not (recipe.step and all(stream.backbone for stream in recipe.streams)):
        raise InputError(
            "The run does not know how its features were made, so it cannot make them from "
            f"{path}. Give it features, or train on those of `whenwhat extract`."
        )
    return [stream.extraction(recipe.step) for stream in recipe.streams]


def _from_video_file(path: Path, recipe: Recipe, max_rows: int | None) -> tuple[Any, float]:
    from input_pipeline.video.extraction import extractor
    from input_pipeline.video.pixels import PixelRows

    recipe = for_videos(recipe)
    if recipe.network:
        pixels = PixelRows(path, recipe.backbone(), recipe.step)
        return pixels, recipe.extent(len(pixels), None, path)
    warn_of_real_videos([stream.backbone for stream in recipe.streams], [path])
    arrays = [extractor(e.backbone).features(path, e.step) for e in extractions_of(recipe, path)]
    rows, count = recipe.prepare(arrays, [path] * len(arrays), max_rows)
    return rows, recipe.extent(count, None, path)


def _read(stream: Any, video_id: str | None, recipe: Recipe) -> tuple[np.ndarray, str, Any]:
    """The features, their place for messages, and the folder or source that they are from."""
    if not isinstance(stream, str | os.PathLike):
        return np.asarray(stream), "the array", None
    path = as_path(os.fspath(stream))
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix in ARRAY_SUFFIXES:
        return read_array_file(path), str(path), path.parent
    source = FeatureSource(path)
    if video_id is None and len(source.names) > 1:
        raise InputError(f"{path} holds {len(source.names):,} videos. Name one with --id.")
    video = video_id or source.names[0]
    source.require([video])
    return source.read(video, regions=recipe.regions > 0), source.place(video), source
