"""The one way from a path to rows, for training, prediction and search alike.

A path may name a video, a subtitle track, a file of features, or a folder of any of those.
`open_collection` tells which, and gives the rows of each video by its name.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import posixpath
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from input_pipeline.config import as_paths
from input_pipeline.features.extracted import ExtractedSource
from input_pipeline.features.progress import Report
from input_pipeline.features.readers import FeatureSource, map_array_file
from input_pipeline.features.recipe import RECIPE_FILE, Extraction, Recipe, Stream
from input_pipeline.text.tracks import find_tracks
from input_pipeline.video.finding import (
    ARRAY_SUFFIXES,
    SUBTITLE_SUFFIXES,
    Listing,
    find_videos,
    is_video,
    list_folder,
    locate_videos,
    name_files,
)
from input_pipeline.video.ids import VideoIds, unify
from whenwhat_core.backbones.hub import DEMO_BACKBONE, fast
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path, local_path, name_as_text

logger = logging.getLogger(__name__)

# For videos whose backbone, or whose seconds a row, nothing else names.
DEFAULT_BACKBONE, DEFAULT_STEP = fast("google/siglip-base-patch16-224"), 1.0
_HELD_WHOLE = 2048  # even a lazy collection reads and checks a video of this many rows at once

_Stream = np.ndarray | str | os.PathLike[str]
# A path or an array, or one for each stream: in a list, or in a string with commas between them.
Features = _Stream | Sequence[_Stream]


class Rows(Protocol):
    """An array with time as its first axis, or something that is read like one."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


class VideoRows(NamedTuple):
    rows: Any  # as the model takes them: an array, unless they are lazy or pictures
    extent: float  # the seconds that they cover
    duration: float | None  # of the video, if it is known


class Item(NamedTuple):
    """One video of a collection."""

    name: str
    file: bytes  # its path within the collection's folder; empty if that is the file itself
    version: str  # equal for two items exactly if their rows are; empty if it cannot be read


class _LazyRows:
    """Rows that are prepared as they are asked for, so that a video's length costs no memory."""

    def __init__(self, files: Sequence[Path], count: int, recipe: Recipe) -> None:
        self._files, self._count, self._recipe = files, count, recipe
        self[np.zeros(1, int)]  # refuses a wrong width at once

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        """Indices that are asked for together should lie near each other."""
        first, last = (indices.min(), indices.max()) if indices.size else (0, 0)
        # The files are mapped anew, since a map that stays open keeps the pages that it touched.
        arrays = [np.load(file, mmap_mode="r")[first : last + 1] for file in self._files]
        places = [f"{file}, counting from row {first}" if first else file for file in self._files]
        return self._recipe.prepare(arrays, places, None)[0][indices - first]


@dataclasses.dataclass
class Collection:
    """Videos by name. Their features are extracted and read only when they are asked for."""

    sources: Sequence[FeatureSource]  # one for each of the recipe's streams
    recipe: Recipe
    max_rows: int | None = None  # longer videos are averaged down to this
    lazy: bool = False  # whether a long video's rows stay on disk until they are indexed
    durations: Mapping[str, float] = dataclasses.field(default_factory=dict)
    listing: Listing | None = None  # of the folder, if its files are videos

    @property
    def names(self) -> list[str]:
        return self.sources[0].names

    @functools.cached_property
    def _durations(self) -> dict[str, float]:
        names = self.sources[0].ids.resolve(self.durations)
        return {name: self.durations[key] for key, name in names.items()}

    @functools.cached_property
    def items(self) -> list[Item]:
        first, root = self.sources[0], os.fsencode(str(self.sources[0].path))
        prefix = b"" if root == b"." else root
        files = (os.fsencode(first.place(name)).removeprefix(prefix) for name in first.names)
        is_folder = first.path.is_dir()
        return [
            Item(name, file.lstrip(b"/" + os.sep.encode()) if is_folder else b"", version)
            for name, file, version in zip(first.names, files, self._versions(), strict=True)
        ]

    def _versions(self) -> list[str]:
        names = self.names
        if all(isinstance(source, ExtractedSource) for source in self.sources):
            return self.sources[0].versions(names)
        files: dict[str, list[list[str]]] = {name: [] for name in names}
        for source in self.sources:
            held = [name for name in names if name in source]
            for name, version in zip(held, source.versions(held), strict=True):
                files[name].append([version])
        return [digest(n, files[n], self.recipe.step, self._durations.get(n)) for n in names]

    def rough(self, done: Container[str], least_seconds: float) -> "Collection | None":
        """The same videos for a quick pass, if that would save time. See `ExtractedSource`."""
        source, *others = self.sources
        if others or not isinstance(source, ExtractedSource):
            return None
        rough = source.rough(done, least_seconds)
        return dataclasses.replace(self, sources=[rough]) if rough else None

    def prepare(self, name: str) -> tuple[Any, int, bool]:
        """The rows of a video whose features have been made.

        Also gives their number before any were averaged, and whether a longer stream was cut.
        """
        recipe, sources = self.recipe, self.sources
        if recipe.network:
            from input_pipeline.video.pixels import PixelRows

            pictures = PixelRows(sources[0].file(name), recipe.backbone(), recipe.step)
            return pictures, len(pictures), False
        if self.lazy:
            files = [source.file(name) for source in sources]
            arrays = map(map_array_file, files)
            lengths = {len(x) if x is not None and x.ndim > 1 else 0 for x in arrays}
            if len(lengths) == 1 and (count := lengths.pop()) > _HELD_WHOLE:
                return _LazyRows(files, count, recipe), count, False
        streams = [source.read(name, regions=recipe.regions > 0) for source in sources]
        rows, count = recipe.prepare(streams, [s.place(name) for s in sources], self.max_rows)
        return rows, count, max(map(len, streams)) > count

    def duration(self, name: str) -> float | None:
        """A video file states its own. That of features is known only if it was given."""
        source = self.sources[0]
        if isinstance(source, ExtractedSource) and video_file(source.original(name)):
            from input_pipeline.video.timeline import duration_of  # which imports PyAV

            return duration_of(source.original(name))
        return self._durations.get(name)

    def video(self, name: str, duration: float | None = None) -> VideoRows:
        """One whose features have been made, with its times."""
        duration = duration or self.duration(name)
        (rows, count, _), place = self.prepare(name), self.sources[0].place(name)
        if self.recipe.contradicts(count, duration):
            step = self.recipe.step
            raise InputError(
                f"{place} has {count} rows, which at the run's step of {step:g} s are "
                f"{count * step:g} s, not {duration:g} s. Give features with the run's step."
            )
        return VideoRows(rows, self.recipe.extent(count, duration, place), duration)

    def make(
        self, names: Sequence[str], report: Report | None = None
    ) -> Iterator[tuple[str, InputError | None]]:
        """Extracts what is missing, and yields each video once it is ready, or with its error.

        The errors are logged too. `report` takes the progress in place of a bar.
        """
        *others, last = (source.make(names, report) for source in self.sources)
        earlier = [dict(stream) for stream in others]
        for name, error in last:
            yield name, next(filter(None, [error, *(stream[name] for stream in earlier)]), None)

    def read(
        self, names: Sequence[str], report: Report | None = None
    ) -> Iterator[tuple[str, VideoRows | InputError]]:
        """Each of the videos, in any order, or else its error, which is logged too."""
        if names and not self._durations:  # which a run with no step cannot do without
            self.recipe.extent(0, None, f"the video {names[0]}")
        has_own_bar = isinstance(self.sources[-1], ExtractedSource) or None
        made = tqdm(
            self.make(names, report), total=len(names), leave=False, disable=has_own_bar, delay=2
        )
        for name, error in made:
            try:
                result = error or self.video(name)
            except InputError as unusable:
                logger.warning("Left out: %s", result := unusable)
            yield name, result

    def one(self, video: str | None = None, duration: float | None = None) -> VideoRows:
        """The video with that id, which may be left out if there is only one."""
        if duration is not None and not 0 < duration < math.inf:
            raise InputError(f"The duration must be a positive number of seconds, not {duration}.")
        path, names = self.sources[0].path, self.names
        if video is None and names[1:]:
            raise InputError(f"{path} holds {len(names):,} videos. Name one with --id.")
        name = video or names[0]
        if error := dict(self.make([name]))[name]:
            raise error
        return self.video(name, duration)


def _streams(features: Features) -> list[Path | np.ndarray]:
    if isinstance(features, str):
        return [*as_paths(features)] or [as_path(features)]
    streams: Sequence[Any] = features if isinstance(features, list | tuple) else [features]
    return [
        as_path(os.fspath(each)) if isinstance(each, str | os.PathLike) else np.asarray(each)
        for each in streams
    ]


def video_file(features: Features | None) -> Path | None:
    """The path, if it names a video rather than features."""
    if isinstance(features, str | os.PathLike) and (path := local_path(os.fspath(features))):
        return path if not path.is_dir() and is_video(path) else None
    return None


def holds_many(features: Features) -> bool:
    """Whether it names a folder or an HDF5 file, rather than one video or its features."""
    first = _streams(features)[0]
    return (
        not isinstance(first, np.ndarray)
        and not video_file(first)
        and first.suffix.lower() not in ARRAY_SUFFIXES + SUBTITLE_SUFFIXES
    )


def holds_videos(path: Path, wanted: Sequence[str] = (), listing: Listing | None = None) -> bool:
    """Whether it is a folder of videos rather than of features.

    One that holds both counts as whichever has more of the `wanted` ids. Failing that it counts
    as features if it has a recipe file and arrays, or more arrays than videos that lack one.
    """
    listing = listing or list_folder(path)
    if not listing.videos:
        return False
    arrays = {posixpath.splitext(name)[0] for name in listing.arrays}
    as_videos = len(VideoIds.of_files(listing.videos).resolve(wanted))
    if (as_features := len(VideoIds(arrays).resolve(wanted))) != as_videos:
        return as_videos > as_features
    if arrays and (path / RECIPE_FILE).exists():
        return False
    return sum("/" not in name for name in arrays) <= len(listing.videos.keys() - arrays)


def resolve_ids(paths: Sequence[Path], videos: Sequence[str]) -> dict[str, str]:
    """Maps each id to its video's name in the first of the paths, without extracting anything.

    Ids with the same value are one video. Those that the path lacks are only unified among
    themselves, and are reported when the features are opened.
    """
    names: dict[str, str] = {}
    for path in paths[:1]:
        listing = list_folder(path)
        files = _files_to_extract(path, listing, "", videos)
        if not (files or listing.arrays):
            files = name_files(listing.tracks)
        names = (VideoIds.of_files(files) if files else FeatureSource.open(path).ids).resolve(
            videos
        )
    return names | unify(video for video in videos if video not in names)


def _reads_only_text(backbone: str) -> bool:
    from whenwhat_core.backbones.families import has_image_tower  # which imports JAX

    with contextlib.suppress(InputError):  # features can be read without their backbone
        return bool(backbone) and not has_image_tower(backbone)
    return False


def _files_to_extract(
    path: Path, listing: Listing, backbone: str, wanted: Sequence[str]
) -> dict[str, Path]:
    """The videos or the tracks that the path names. There are none if it names features."""
    if video_file(path) or path.suffix.lower() in SUBTITLE_SUFFIXES:
        return find_videos(path)
    has_features = (path / RECIPE_FILE).exists() if listing.tracks else True
    if not has_features and _reads_only_text(backbone):
        return find_tracks(path, listing)
    return listing.videos if holds_videos(path, wanted, listing) else {}


def open_source(
    given: Path | np.ndarray,
    stream: Stream,
    step: float,
    wanted: Sequence[str] = (),
    listing: Listing | None = None,
) -> FeatureSource:
    """One stream of features. Those of videos are to be extracted as `stream` says, at the `step`.

    Where the path names one video, that stands for the `wanted` id.
    """
    if isinstance(given, np.ndarray):
        return FeatureSource(Path("the array"), dict.fromkeys(wanted or [""], given))
    if not given.exists():
        raise InputError(f"{given} does not exist.")
    if given.suffix.lower() in ARRAY_SUFFIXES:
        files = dict.fromkeys(wanted[:1] or [name_as_text(given.stem)], given)
        return FeatureSource(given.parent, files, Extraction.beside(given.parent))
    listing = listing or list_folder(given)
    if not (files := _files_to_extract(given, listing, stream.backbone, wanted)):
        source = FeatureSource.open(given)
        if not wanted and (left_out := [name for name in listing.videos if name not in source]):
            logger.warning("Left out, as they have no features there: %s.", first_few(left_out))
        return source
    if not (step and stream.backbone):
        raise InputError(
            f"The run does not know how its features were made, so it cannot make them from "
            f"{given}. Give it features, or train with a backbone, as in "
            "--config.data.backbone=microsoft/resnet-50."
        )
    return ExtractedSource(given, _wanted_files(given, files, wanted), stream.extraction(step))


def _wanted_files(path: Path, files: dict[str, Path], wanted: Sequence[str]) -> dict[str, Path]:
    if not wanted:
        return files
    return locate_videos(path, files, wanted) if path.is_dir() else {wanted[0]: path}


def open_collection(
    features: Features,
    recipe: Recipe,
    *,
    wanted: Sequence[str] = (),
    max_rows: int | None = None,
    lazy: bool = False,
    durations: Mapping[str, float] | None = None,
    exclude: Sequence[str] = (),
    backbone: str = "",
) -> Collection:
    """The videos or features that are given, if they fit the recipe.

    `wanted` has the ids of the only videos that will be read, if those are known. `durations` are
    for features whose recipe has no step. `exclude` has globs of videos to pass over. `backbone`
    says where the recipe's weights are, if they have moved.
    """
    given = _streams(features)
    first = given[0] if isinstance(given[0], Path) else None
    listing = list_folder(first, exclude) if first else None
    files = {}
    if first and listing:
        files = _files_to_extract(first, listing, recipe.streams[0].backbone, wanted)
        if not wanted and files is listing.videos:
            find_videos(first, listing)  # says what is left out
    if recipe.network:
        if not (first and (files := files or (listing.videos if listing else {}))):
            raise InputError("The run has a fine-tuned backbone of its own. Give it video files.")
        return Collection([FeatureSource(first, _wanted_files(first, files, wanted))], recipe)

    if files and not wanted and recipe.streams[0].backbone == DEMO_BACKBONE:
        from input_pipeline.demo.backbone import warn_of_real_videos  # which imports JAX

        warn_of_real_videos(files.values())
    if files and len(given) == 1:  # videos serve every stream
        given *= len(recipe.streams)
    recipe.check_count(len(given))
    if files and recipe.any_step:
        recipe = dataclasses.replace(recipe, step=DEFAULT_STEP)
    sources: list[FeatureSource] = []
    for each, stream in zip(given, recipe.streams, strict=True):
        stream = dataclasses.replace(stream, backbone=backbone) if backbone else stream
        # Files of one video's streams may have different names. They all get the first's.
        ids = wanted or (sources[0].names if sources and not holds_many(features) else ())
        sources.append(
            open_source(each, stream, recipe.step, ids, listing if each is first else None)
        )
    if recipe.any_step and (made := sources[0].extraction):
        recipe = dataclasses.replace(recipe, step=made.step)
    recipe.check_origins([(source.path, source.extraction) for source in sources])
    return Collection(sources, recipe, max_rows, lazy, durations or {}, listing if files else None)
