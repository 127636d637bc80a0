"""Opening videos whose rows are read piece by piece: one video, or each of a folder's."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from input_pipeline.config import as_paths
from input_pipeline.demo.backbone import warn_of_real_videos
from input_pipeline.features.lazy_rows import LazyRows, Rows, is_long_array
from input_pipeline.features.prediction_input import (
    Features,
    checked_extent,
    extractions_of,
    read_video,
    video_file,
)
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.sources import holds_videos
from input_pipeline.video.finding import find_videos
from input_pipeline.video.listing import as_text
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path

Opened = tuple[Rows, float]  # prepared rows, and the seconds that they cover


def open_video(
    features: Features, recipe: Recipe, duration: float | None = None, video_id: str | None = None
) -> Opened:
    """As `read_video`, but a long video file or .npy file is not held in memory."""
    if (video := video_file(features)) and video.exists() and not recipe.network:
        return _extracted(video, {video.name: video}, recipe)[video.name]()
    paths = as_paths(os.fspath(features)) if isinstance(features, str | os.PathLike) else []
    if len(paths) == 1 and not recipe.network and is_long_array(paths[0]):
        recipe.check_sources([paths[0].parent])
        rows = LazyRows(paths[0], recipe)
        return rows, checked_extent(recipe, len(rows), duration, paths[0])
    return read_video(features, recipe, None, duration, video_id)


def open_folder(
    folders: str, recipe: Recipe, durations: Mapping[str, float]
) -> dict[str, Callable[[], Opened]]:
    """How to open each video, by its path in a folder of videos or its id among features."""
    paths = as_paths(folders)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    if holds_videos(folder := paths[0]):
        videos = {
            as_text(f.relative_to(folder).as_posix()): f for f in find_videos(folder).values()
        }
        if recipe.network:
            return {name: functools.partial(open_video, f, recipe) for name, f in videos.items()}
        return _extracted(folder, videos, recipe)
    sources = [*map(FeatureSource, paths)]
    recipe.check_sources(sources)
    known = {name: durations[key] for key, name in sources[0].ids.resolve(durations).items()}
    return {
        name: functools.partial(_from_sources, sources, name, recipe, known.get(name))
        for name in sources[0].names
    }


def _from_sources(
    sources: Sequence[FeatureSource], name: str, recipe: Recipe, duration: float | None
) -> Opened:
    for source in sources:
        source.require([name])
    places = [source.place(name) for source in sources]
    if len(sources) == 1 and is_long_array(file := as_path(places[0])):
        return open_video(file, recipe, duration)
    arrays = [source.read(name, regions=recipe.regions > 0) for source in sources]
    rows, count = recipe.prepare(arrays, places, None)
    return rows, checked_extent(recipe, count, duration, places[0])


def _extracted(
    place: Path, videos: Mapping[str, Path], recipe: Recipe
) -> dict[str, Callable[[], Opened]]:
    """Through the cache of extracted features, which training and search use too."""
    from input_pipeline.video.feature_cache import cached_each

    warn_of_real_videos([stream.backbone for stream in recipe.streams], videos.values())
    streams = [dict(cached_each(place, videos, each)) for each in extractions_of(recipe, place)]

    def opened(name: str) -> Opened:
        files = []
        for stream in streams:
            if isinstance(result := stream[name], InputError):
                raise result
            files.append(result)
        return open_video(files if files[1:] else files[0], recipe)

    return {name: functools.partial(opened, name) for name in videos}
