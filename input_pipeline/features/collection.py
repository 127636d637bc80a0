"""The many videos that are searched together: video files, subtitle tracks, or their features."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from input_pipeline.demo.backbone import warn_of_real_videos
from input_pipeline.features.origin import RECIPE_FILE
from input_pipeline.features.prediction_input import (
    extractions_of,
    for_videos,
    prepared,
    video_file,
)
from input_pipeline.features.readers import FeatureSource, read_array_file
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.sources import holds_videos
from input_pipeline.video.content import content_ids, identify
from input_pipeline.video.finding import find_videos, list_videos
from input_pipeline.video.tracks import find_tracks
from whenwhat_core.backbones.catalogue import has_image_tower
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import in_bucket

if TYPE_CHECKING:
    from input_pipeline.video.progress import Report

logger = logging.getLogger(__name__)


class Item(NamedTuple):
    """One video of a collection."""

    name: str
    file: bytes  # its path within the collection's folder; empty if that is the file itself
    version: str  # equal for two items exactly if their rows are


class Prepared(NamedTuple):
    rows: np.ndarray  # as the model takes them
    extent: float  # the seconds that they cover
    duration: float | None  # if it is known


class Collection(Protocol):
    items: list[Item]
    errors: list[InputError]  # of the files that could not even be listed

    def read(
        self, items: Sequence[Item], report: "Report | None" = None
    ) -> Iterator[tuple[Item, Prepared | InputError]]:
        """Each of the items, in any order. `report` takes the progress in place of a bar."""


def _within(root: Path, file: Path | str) -> bytes:
    prefix = "" if str(root) == "." else str(root)
    return os.fsencode(str(file).removeprefix(prefix).lstrip("/" + os.sep))


class FileCollection:
    """Videos or subtitle tracks, whose features are extracted when they are first read."""

    def __init__(
        self, root: Path, files: Sequence[tuple[str, Path]], recipe: Recipe, max_rows: int | None
    ) -> None:
        """Each of the `files` comes with its video's name."""
        self._root, self._recipe, self._max_rows = root, for_videos(recipe), max_rows
        self.files, self._extractions = files, extractions_of(self._recipe, root)
        paths = {str(number): file for number, (_, file) in enumerate(files)}
        warn_of_real_videos([stream.backbone for stream in recipe.streams], paths.values())
        with content_ids() as ids:
            contents, self.errors = identify(paths, ids)
        self._paths = {content: paths[number] for number, content in contents.items()}
        self.items = [
            Item(files[int(number)][0], _within(root, paths[number]), content)
            for number, content in contents.items()
        ]

    def read(
        self, items: Sequence[Item], report: "Report | None" = None
    ) -> Iterator[tuple[Item, Prepared | InputError]]:
        from input_pipeline.video.feature_cache import cached_each

        numbered = {str(number): item for number, item in enumerate(items)}
        paths = {number: self._paths[item.version] for number, item in numbered.items()}
        *others, last = (cached_each(self._root, paths, e, report) for e in self._extractions)
        earlier = [dict(stream) for stream in others]
        for number, file in last:
            files = [stream[number] for stream in earlier] + [file]
            yield numbered[number], self._prepared(files, paths[number])

    def _prepared(self, files: Sequence[Path | InputError], video: Path) -> Prepared | InputError:
        arrays = []
        try:
            for file in files:
                if isinstance(file, InputError):
                    return file
                arrays.append(read_array_file(file))
            places = [str(video)] * len(arrays)
            return Prepared(*prepared(arrays, places, self._recipe, self._max_rows, None), None)
        except InputError as error:
            logger.warning("%s", error)
            return error


class FeatureCollection:
    """A folder of features or an HDF5 file, for each stream."""

    def __init__(
        self,
        paths: Sequence[Path],
        recipe: Recipe,
        max_rows: int | None,
        durations: Mapping[str, float],
    ) -> None:
        self._sources, self._max_rows = [*map(FeatureSource, paths)], max_rows
        root, first = paths[0], self._sources[0]
        videos = list_videos(root)[0] if root.is_dir() and not in_bucket(root) else {}
        if left_out := [name for name in videos if name not in first]:
            logger.warning("Not searched, as they have no features there: %s.", first_few(left_out))
        self._recipe = recipe.for_source(first)
        self._recipe.check_sources(self._sources)
        self._durations = {n: durations[key] for key, n in first.ids.resolve(durations).items()}
        if not self._durations:  # which a run with no step cannot do without
            self._recipe.extent(0, None, f"the video {first.names[0]}")
        is_folder = root.is_dir()
        self.errors: list[InputError] = []
        self.items = [
            Item(name, _within(root, first.place(name)) if is_folder else b"", self._version(name))
            for name in first.names
        ]

    def _version(self, name: str) -> str:
        files = [source.fingerprint([name]) for source in self._sources if name in source]
        return digest(name, files, self._recipe.step, self._durations.get(name))

    def read(
        self, items: Sequence[Item], report: "Report | None" = None
    ) -> Iterator[tuple[Item, Prepared | InputError]]:
        for item in tqdm(items, unit="video", leave=False, disable=None, delay=2):
            yield item, self._prepared(item.name)

    def _prepared(self, name: str) -> Prepared | InputError:
        duration = self._durations.get(name)
        try:
            for source in self._sources:
                source.require([name])
            arrays = [source.read(name) for source in self._sources]
            places = [source.place(name) for source in self._sources]
            rows, extent = prepared(arrays, places, self._recipe, self._max_rows, duration)
        except InputError as error:
            logger.warning("Not searched: %s", error)
            return error
        return Prepared(rows, extent, duration)


def _tracks_to_read(path: Path, recipe: Recipe) -> dict[str, Path]:
    if not path.is_dir() or in_bucket(path) or (path / RECIPE_FILE).exists():
        return {}
    with contextlib.suppress(InputError):  # no tracks, or features whose backbone is not at hand
        if not any(not s.backbone or has_image_tower(s.backbone) for s in recipe.streams):
            return find_tracks(path)
    return {}


def open_collection(
    paths: Sequence[Path], recipe: Recipe, max_rows: int | None, durations: Mapping[str, float]
) -> Collection:
    """Videos, tracks for a sentence encoder, or else the features of each stream."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    if tracks := _tracks_to_read(paths[0], recipe):
        return FileCollection(paths[0], [*tracks.items()], recipe, max_rows)
    if video_file(paths[0]) or holds_videos(paths[0]):
        return FileCollection(paths[0], [*find_videos(paths[0]).items()], recipe, max_rows)
    return FeatureCollection(paths, recipe, max_rows, durations)
