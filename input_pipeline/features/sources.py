"""From what `config.data` names to prepared videos, be that features or video files."""

import dataclasses
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from input_pipeline.config import DataConfig
from input_pipeline.features.origin import RECIPE_FILE, Extraction
from input_pipeline.features.readers import FeatureSource, array_names
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import feature_contents, mapped_store
from input_pipeline.features.video_set import VideoSet
from input_pipeline.video.finding import list_videos, locate_videos
from input_pipeline.video.ids import VideoIds, unify
from input_pipeline.video.listing import as_text, walk
from whenwhat_core.backbones.hub import canonical, fast, weights_id
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path, cache_folder, in_bucket

if TYPE_CHECKING:
    from input_pipeline.annotations.splits import Record

# Seconds a row, where features are extracted for a run that sets no step.
DEFAULT_STEP = 1.0
# For a folder of videos as `data.features`, where no backbone is named.
DEFAULT_BACKBONE = fast("google/siglip-base-patch16-224")


def holds_videos(path: Path, wanted: Sequence[str] = ()) -> bool:
    """Whether it is a local folder of videos rather than of features.

    One that holds both counts as whichever has more of the `wanted` ids. Failing that it counts
    as features if it has a recipe file and arrays, or more arrays than videos that lack one.
    """
    if in_bucket(path) or not path.is_dir() or not (videos := list_videos(path)[0]):
        return False
    arrays = {
        as_text(prefix + posixpath.splitext(name)[0])
        for prefix, _, names in walk(path)
        for name in array_names(names)
    }
    as_videos = len(VideoIds.of_files(videos).resolve(wanted))
    if (as_features := len(VideoIds(arrays).resolve(wanted))) != as_videos:
        return as_videos > as_features
    if arrays and (path / RECIPE_FILE).exists():
        return False
    return sum("/" not in name for name in arrays) <= len(videos.keys() - arrays)


def resolve_ids(paths: Sequence[Path], videos: Sequence[str]) -> dict[str, str]:
    """Maps each id to its video's name in the first of the paths, without extracting anything.

    Ids with the same value are one video. Those that the path lacks are only unified among
    themselves, and are reported when the features are opened.
    """
    if not paths:
        return unify(videos)
    if holds_videos(paths[0], videos):
        names = VideoIds.of_files(list_videos(paths[0])[0]).resolve(videos)
    else:
        names = FeatureSource(paths[0]).ids.resolve(videos)
    return names | unify(video for video in videos if video not in names)


def _extracted(path: Path, videos: Sequence[str], extraction: Extraction) -> FeatureSource:
    """The features of the videos with those ids, which are extracted if need be."""
    from input_pipeline.video.feature_cache import cached_features

    names, files = locate_videos(path, videos)
    features, errors = cached_features(path, files, extraction)
    if errors:
        raise InputError(f"{errors[0]} Replace it, or take it out of the annotations.")
    return FeatureSource(path, {video: features[names[video]] for video in videos}, extraction)


def _require_backbone(path: Path, backbone: str) -> None:
    if not backbone:
        raise InputError(
            f"{path} holds videos, and nothing names a backbone to turn them into features. Train "
            "with one, as in --config.data.backbone=microsoft/resnet-50."
        )


def fit_recipe(name: str, data: DataConfig, videos: Sequence[str]) -> Recipe:
    """The recipe of the kind of feature that the setting `name` names."""
    kind, paths = data.feature_kinds()[name], data.paths()[name]
    backbone = canonical(kind.backbone)
    if kind.finetune:
        return _pixel_recipe(name, paths, backbone, kind.step or DEFAULT_STEP)
    sources = []
    for path in paths:
        if holds_videos(path, videos):
            backbone = backbone or (
                DEFAULT_BACKBONE if name == "features" and not paths[1:] else ""
            )
            _require_backbone(path, backbone)
            extraction = Extraction(backbone, kind.step or DEFAULT_STEP).with_weights()
            sources.append(_extracted(path, videos, extraction))
        else:
            sources.append(FeatureSource(path))
    recipe = Recipe.of(sources, videos, kind, data.normalize)
    if not backbone:
        return recipe
    stream, *others = recipe.streams
    # Weights are compared only where the names differ, because that may take a download.
    fits = stream.backbone in ("", backbone) or (
        stream.weights and stream.weights == weights_id(backbone)
    )
    if others or not fits:
        raise InputError(f"data.{name} is not one stream of features from {backbone}.")
    return dataclasses.replace(recipe, streams=(dataclasses.replace(stream, backbone=backbone),))


def _pixel_recipe(name: str, paths: Sequence[Path], backbone: str, step: float) -> Recipe:
    from whenwhat_core.backbones.catalogue import Finetunable, load_backbone

    if (
        len(paths) != 1
        or in_bucket(paths[0])
        or not (paths[0].is_dir() and list_videos(paths[0])[0])
    ):
        raise InputError(f"To fine-tune its backbone, data.{name} must be a folder of videos.")
    network = load_backbone(backbone)[0]
    if not isinstance(network, Finetunable):
        raise InputError(f"{backbone} cannot be fine-tuned. CLIP and Video Swin can.")
    stream = Stream(paths[0].name, 0, backbone)
    return Recipe((stream,), step, normalize=False, network=msgspec.to_builtins(network))


def open_videos(
    name: str, data: DataConfig, recipe: Recipe, records: Sequence["Record"], max_rows: int | None
) -> VideoSet:
    """The records' videos in the features that the setting names, if those fit the recipe."""
    paths, durations = data.paths()[name], {record.video: record.duration for record in records}
    recipe.check_count(len(paths))
    ids = sorted(durations)
    for video in (
        () if recipe.any_step else ids
    ):  # before the features are read, which may take minutes
        recipe.extent(0, durations[video], f"the video {video}")
    if recipe.network:
        from input_pipeline.video.pixels import PixelStore

        names, files = locate_videos(paths[0], ids)
        store = PixelStore([files[names[video]] for video in ids], recipe.backbone(), recipe.step)
        return VideoSet(durations, store, recipe)
    sources = []
    for path, stream in zip(paths, recipe.streams, strict=True):
        if holds_videos(path, ids):
            _require_backbone(path, stream.backbone)
            backbone = canonical(data.feature_kinds()[name].backbone)
            extraction = stream.extraction(recipe.step or DEFAULT_STEP, backbone)
            sources.append(_extracted(path, ids, extraction))
        else:
            sources.append(FeatureSource(path))
    recipe = recipe.for_source(sources[0])
    recipe.check_sources(sources)
    contents = feature_contents(sources, ids, recipe, max_rows)
    if data.source == "store":
        return VideoSet(durations, mapped_store(contents), recipe)
    from input_pipeline.batching.tfds import TfdsStore

    folder = as_path(data.tfds_dir or cache_folder() / "tfds")
    return VideoSet(durations, TfdsStore(contents, records, folder), recipe)
