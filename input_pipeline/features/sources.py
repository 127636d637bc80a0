"""From what `config.data` names to prepared videos, be that features or video files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from input_pipeline.config import DataConfig
from input_pipeline.features.readers import ARRAY_SUFFIXES, FeatureSource
from input_pipeline.features.recipe import Extraction, Recipe, Stream
from input_pipeline.features.store import feature_contents, mapped_store
from input_pipeline.features.video_set import VideoSet
from input_pipeline.video.ids import VIDEO_SUFFIXES
from whenwhat_core.backbones.hub import canonical
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path, cache_folder, in_bucket

# Seconds a row, where features are extracted for a run that sets no step.
DEFAULT_STEP = 1.0


def holds_videos(path: Path) -> bool:
    """Whether it is a local folder of videos. One that also has features counts as features."""
    if in_bucket(path) or not path.is_dir():
        return False
    if any(file.suffix in ARRAY_SUFFIXES for file in path.iterdir()):
        return False
    return any(file.suffix.lower() in VIDEO_SUFFIXES for file in path.rglob("*"))


def _source(path: Path, videos: Sequence[str], backbone: str, step: float) -> FeatureSource:
    if not holds_videos(path):
        return FeatureSource(path)
    if not backbone:
        raise InputError(
            f"{path} holds videos, and nothing names a backbone to turn them into features. Train "
            "with one, as in --config.data.backbone=microsoft/resnet-50."
        )
    from input_pipeline.video.extraction import extract_to_cache

    return FeatureSource(extract_to_cache(path, videos, Extraction(backbone, step or DEFAULT_STEP)))


def fit_recipe(name: str, data: DataConfig, videos: Sequence[str]) -> Recipe:
    """The recipe of the kind of feature that the setting `name` names."""
    kind, paths = data.feature_kinds()[name], data.paths()[name]
    backbone = canonical(kind.backbone)
    if kind.finetune:
        return _pixel_recipe(name, paths, backbone, kind.step or DEFAULT_STEP)
    sources = [_source(path, videos, backbone, kind.step) for path in paths]
    recipe = Recipe.of(sources, videos, kind, data.normalize)
    if backbone:
        if len(paths) > 1 or recipe.streams[0].backbone not in ("", backbone):
            raise InputError(f"data.{name} is not one stream of features from {backbone}.")
        recipe = dataclasses.replace(
            recipe, streams=(dataclasses.replace(recipe.streams[0], backbone=backbone),)
        )
    return recipe


def _pixel_recipe(name: str, paths: Sequence[Path], backbone: str, step: float) -> Recipe:
    from whenwhat_core.backbones.catalogue import Finetunable, load_backbone

    if len(paths) != 1 or not holds_videos(paths[0]):
        raise InputError(f"To fine-tune its backbone, data.{name} must be a folder of videos.")
    network = load_backbone(backbone)[0]
    if not isinstance(network, Finetunable):
        raise InputError(f"{backbone} cannot be fine-tuned. CLIP and Video Swin can.")
    stream = Stream(paths[0].name, 0, backbone)
    return Recipe((stream,), step, normalize=False, network=msgspec.to_builtins(network))


def open_videos(
    name: str, data: DataConfig, recipe: Recipe, records: Sequence[Any], max_rows: int | None
) -> VideoSet:
    """The records' videos in the features that the setting names, if those fit the recipe."""
    paths, durations = data.paths()[name], {record.video: record.duration for record in records}
    recipe.check_sources(paths)
    ids = sorted(durations)
    for video in ids:  # before the features are read, which may take minutes
        recipe.extent(0, durations[video], f"the video {video}")
    if recipe.network:
        from input_pipeline.video.extraction import locate_videos
        from input_pipeline.video.pixels import PixelStore

        files = list(locate_videos(paths[0], ids).values())
        return VideoSet(durations, PixelStore(files, recipe.backbone(), recipe.step), recipe)
    sources = [
        _source(path, ids, stream.backbone, recipe.step)
        for path, stream in zip(paths, recipe.streams, strict=True)
    ]
    contents = feature_contents(sources, ids, recipe, max_rows)
    if data.source == "store":
        return VideoSet(durations, mapped_store(contents), recipe)
    from input_pipeline.batching.tfds import TfdsStore

    folder = as_path(data.tfds_dir or cache_folder() / "tfds")
    return VideoSet(durations, TfdsStore(contents, records, folder), recipe)
