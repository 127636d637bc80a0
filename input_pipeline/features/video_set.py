"""The videos that a run trains and is scored on: their recipe, their rows and their times."""

import copy
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from input_pipeline import audit
from input_pipeline.config import DataConfig
from input_pipeline.features.collection import (
    DEFAULT_BACKBONE,
    DEFAULT_STEP,
    holds_videos,
    open_collection,
    open_source,
)
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Extraction, Recipe, Stream
from input_pipeline.features.store import ArrayStore, Store, feature_contents, mapped_store
from input_pipeline.video.finding import list_folder
from whenwhat_core.backbones.hub import canonical
from whenwhat_core.errors import InputError


class VideoSet:
    """Videos are numbered in the order of their sorted ids."""

    def __init__(self, durations: Mapping[str, float | None], store: Store, recipe: Recipe) -> None:
        self.ids, self.recipe, self._store = sorted(durations), recipe, store
        rows = dict(zip(self.ids, self._store.source_rows.tolist(), strict=True))
        _check_step(recipe, rows, durations)
        self.extents = np.array([recipe.extent(rows[v], durations[v], v) for v in self.ids])
        if not recipe.step:
            _check_rates(self.ids, store.source_rows, self.extents)
        self.lengths = self._store.lengths
        self._features_of = np.arange(len(self.ids))  # whose features each video has

    def take(self, video: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Those rows of a video, or all of them."""
        stored, length = self._store[int(self._features_of[video])], self.lengths[video]
        if rows is None and isinstance(stored, np.ndarray) and len(stored) == length:
            return stored
        return stored[(np.arange(length) if rows is None else rows) * len(stored) // length]

    def by_row_number(self) -> tuple[Self, np.ndarray] | None:
        """The same videos with numbers in place of rows, and the rows, if one array has all."""
        if not isinstance(store := self._store, ArrayStore):
            return None
        numbered, numbers = copy.copy(self), np.arange(len(store.rows), dtype=np.int32)
        numbered._store = ArrayStore(numbers, store.lengths.tolist(), store.source_rows.tolist())
        return numbered, store.rows

    def shuffled(self) -> Self:
        """A control in which each video has another's features, stretched to its own length."""
        order = np.random.default_rng(0).permutation(len(self.ids))
        wrong = copy.copy(self)
        wrong._features_of = np.roll(order, 1)[np.argsort(order)]
        return wrong


def _check_step(
    recipe: Recipe, rows: dict[str, int], durations: Mapping[str, float | None]
) -> None:
    odd = [video for video in rows if recipe.contradicts(rows[video], durations[video])]
    if not odd:
        return
    video, known = odd[0], sum(duration is not None for duration in durations.values())
    message = (
        f"A step of {recipe.step:g} s contradicts the durations of {len(odd):,} of {known:,} "
        f"videos: {video} has {rows[video]} rows and lasts {durations[video]:g} s."
    )
    if 2 * len(odd) > known:
        raise InputError(
            f"{message} Correct data.step, or give features with the run's step. "
            "Durations must be in seconds."
        )
    audit.note(f"videos whose rows, at {recipe.step:g} s each, miss their duration", odd)


def _check_rates(ids: list[str], rows: np.ndarray, seconds: np.ndarray) -> None:
    """Notes videos with an unusual number of rows a second, unless all have equally many rows."""
    expected = np.median(rows / seconds) * seconds
    odd = (np.maximum(rows, expected) > 3 * np.minimum(rows, expected) + 3) & (np.ptp(rows) > 0)
    audit.note(
        "videos with over three times more, or fewer, rows a second than is usual here",
        np.array(ids)[odd],
    )


def _make_all(source: FeatureSource, videos: Sequence[str]) -> None:
    """Extracts what is missing. It goes on past a broken video, so that one run names them all."""
    source.require(videos)
    if errors := [error for _, error in source.make(videos) if error]:
        raise InputError(f"{errors[0]} Replace it, or take it out of the annotations.")


def open_videos(
    name: str, data: DataConfig, recipe: Recipe, records: Sequence[Any], max_rows: int | None
) -> VideoSet:
    """The annotations' videos in the features that the setting names, if those fit the recipe."""
    durations = {record.video: record.duration for record in records}
    ids, backbone = sorted(durations), canonical(data.feature_kinds()[name].backbone)
    collection = open_collection(
        data.paths()[name], recipe, wanted=ids, max_rows=max_rows, backbone=backbone
    )
    recipe = collection.recipe
    for video in ids:  # before the features are read, which may take minutes
        recipe.extent(0, durations[video], f"the video {video}")
    for source in collection.sources:
        _make_all(source, ids)
    store: Store
    if recipe.network:
        from input_pipeline.video.pixels import PixelStore

        store = PixelStore([collection.prepare(video)[0] for video in ids])
    elif data.source == "store":
        store = mapped_store(feature_contents(collection, ids))
    else:
        from input_pipeline.batching.tfds import TfdsStore

        store = TfdsStore(feature_contents(collection, ids), records, data.tfds_dir)
    return VideoSet(durations, store, recipe)


def fit_recipe(name: str, data: DataConfig, videos: Sequence[str]) -> Recipe:
    """The recipe of the kind of feature that the setting `name` names, read off those videos."""
    kind, paths = data.feature_kinds()[name], data.paths()[name]
    backbone, step = canonical(kind.backbone), kind.step or 0.0
    if kind.finetune:
        return _picture_recipe(name, paths, backbone, step or DEFAULT_STEP)
    if not backbone and name == "features" and len(paths) == 1 and holds_videos(paths[0], videos):
        backbone = DEFAULT_BACKBONE
    unmeasured = Stream(name, 0, backbone)
    sources = [open_source(path, unmeasured, step or DEFAULT_STEP, videos) for path in paths]
    streams = []
    for source in sources:
        _make_all(source, videos)
        made = source.extraction or Extraction("", 0.0)
        step = step or made.step
        # The commonest of three widths, so that an error names the odd file even if it is first.
        widths = Counter(itertools.islice(_widths(source, videos, kind.regions > 0), 3))
        width = widths.most_common(1)[0][0]
        streams.append(
            Stream(source.path.name, width, made.backbone, made.weights, made.word_columns)
        )
    if backbone:
        if streams[1:] or not _is_of(backbone, streams[0]):
            raise InputError(f"data.{name} is not one stream of features from {backbone}.")
        streams = [dataclasses.replace(streams[0], backbone=backbone)]
    recipe = Recipe(tuple(streams), step, data.normalize, kind.regions)
    recipe.check_origins([(source.path, source.extraction) for source in sources])
    return recipe


def _is_of(backbone: str, stream: Stream) -> bool:
    """Weights are compared only where the names differ, because that may take a download."""
    return stream.backbone in ("", backbone) or bool(
        stream.weights and stream.weights == Extraction(backbone, 0.0).with_weights().weights
    )


def _widths(source: FeatureSource, videos: Sequence[str], regions: bool) -> Iterator[int]:
    """The widths of the readable videos. The others are reported when the store is prepared."""
    errors = []
    for video in videos:
        try:
            yield source.read(video, regions=regions).shape[-1]
        except InputError as error:
            errors.append(error)
    if len(errors) == len(videos):
        raise errors[0]


def _picture_recipe(name: str, paths: Sequence[Path], backbone: str, step: float) -> Recipe:
    from whenwhat_core.backbones.families import Finetunable, load_backbone

    if len(paths) != 1 or not list_folder(paths[0]).videos:
        raise InputError(f"To fine-tune its backbone, data.{name} must be a folder of videos.")
    network = load_backbone(backbone)[0]
    if not isinstance(network, Finetunable):
        raise InputError(f"{backbone} cannot be fine-tuned. CLIP and Video Swin can.")
    stream = Stream(paths[0].name, 0, backbone)
    return Recipe((stream,), step, normalize=False, network=msgspec.to_builtins(network))
