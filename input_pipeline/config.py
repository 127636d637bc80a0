"""The settings that every model has, among them where its data is and how to read it."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import msgspec
from ml_collections import ConfigDict

from whenwhat_core.backbones.hub import canonical, is_hub_name
from whenwhat_core.config import Count, Positive, Size, TrainConfig, flatten, freeze, with_settings
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute, as_path, local_or_gcs

SPLITS = ("train", "val", "test")

# Several paths: a list, or one string with commas between them.
Paths = str | tuple[str, ...]


class FeatureKind(NamedTuple):
    step: float  # seconds, or 0 if the config gives none
    regions: int = 0  # in each row, if a row is a keyframe's regions
    backbone: str = ""
    finetune: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """`config.data`. Relative paths start from the working folder."""

    # The settings that must name a path, and the name of a split's file in the demo world.
    required: ClassVar[tuple[str, ...]]
    demo_annotations: ClassVar[str] = "{}.jsonl"

    # Annotation files. Without `val`, the `held_out` share of the training videos serves as val.
    # None takes a tenth, or up to a quarter if that gives the five videos that calibration needs.
    train: str = ""
    val: str = ""
    test: str = ""
    held_out: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = 0.1
    # HDF5 files or folders of .npy or .npz files. Several are joined along the width, in order.
    # Or a folder of videos, from which `backbone` extracts them.
    features: Paths = ""
    # A hub name or a folder. With it, the run can be asked about video files. For a folder of
    # videos the default is SigLIP.
    backbone: str = ""
    # Seconds from one row of features to the next. None takes the step that the features record
    # or, if they record none, spreads the rows over the video's duration.
    step: Positive | None = None
    # Scales each row of each stream to length 1.
    normalize: bool = True
    # Files with the videos' durations, for annotations that have none.
    durations: Paths = ""
    # A GloVe text or zip file, or a hub name. Without one, grounding uses the features' own text
    # tower if they have one; otherwise word embeddings are learned.
    word_vectors: str = ""
    # A longer sentence is cut to this many words, with a warning.
    max_words: Size = 64
    # What batches are read from: a memory-mapped file on this machine, or TFDS records in
    # `tfds_dir`, which may be a gs:// path. Both are prepared when first needed, in the cache
    # folder unless `tfds_dir` is set.
    source: Literal["store", "tfds"] = "store"
    tfds_dir: str = ""
    # Generates this many training videos of the demo world in the run folder, and uses those.
    demo_videos: Count = 0
    # Shown when files are missing: where they are published.
    published: str = ""

    def feature_kinds(self) -> dict[str, FeatureKind]:
        """By the setting that names the features."""
        return {"features": FeatureKind(self.step or 0.0, backbone=self.backbone)}

    def paths(self) -> dict[str, list[Path]]:
        """The files and folders that each setting names."""
        paths = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type == Paths:
                paths[field.name] = as_paths(value)
            elif field.name in SPLITS or (field.name == "word_vectors" and not is_hub_name(value)):
                paths[field.name] = [as_path(value)] if value else []
        return paths

    def in_demo(self, folder: Path) -> Self:
        """For a demo, with its empty paths pointing at the generated world in that folder."""
        if not self.demo_videos:
            return self
        names = {split: self.demo_annotations.format(split) for split in SPLITS}
        # A kind of feature that has a backbone of its own is made from the clips themselves.
        for name, kind in self.feature_kinds().items():
            names[name] = "videos" if kind.backbone else "features"
        paths: dict[str, Any] = {
            setting: getattr(self, setting) or str(folder / name) for setting, name in names.items()
        }
        return dataclasses.replace(self, **paths)

    def absolute(self) -> Self:
        """With paths that hold from any working folder."""
        changes: dict[str, Any] = {}
        for name, paths in self.paths().items():
            texts = tuple(map(absolute, paths))
            changes[name] = texts if len(texts) > 1 else "".join(texts)
        for name, value in vars(self).items():
            if name.endswith(("backbone", "text_features")):
                changes[name] = canonical(value)
        if self.tfds_dir:
            changes["tfds_dir"] = absolute(local_or_gcs(self.tfds_dir, "data.tfds_dir"))
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """The base of each model's `Config`.

    A config may leave the `automatic` settings at None. Here such a setting holds a placeholder,
    and is listed in `unresolved` until it has been chosen from the data or the devices. So a model
    never sees None for it, and a run saves the value that it trained with.
    """

    automatic: ClassVar[tuple[str, ...]] = ("train.epochs", "train.batch_scale")
    # The settings, or their groups, in which the runs of an ensemble must agree.
    shared_in_ensemble: ClassVar[tuple[str, ...]]

    task: str = ""
    seed: Count = 0
    data: DataConfig
    train: TrainConfig
    unresolved: tuple[str, ...] = ()

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """Checks nested settings, such as a ConfigDict's or those in run.json."""
        flat, given = flatten(values), dict(values)
        unresolved = [name for name in cls.automatic if name in flat and flat[name] is None]
        for group, setting in (name.split(".") for name in unresolved):
            given[group] = {name: each for name, each in given[group].items() if name != setting}
        return freeze(given | {"unresolved": unresolved}, cls)

    def values(self) -> dict[str, Any]:
        """The inverse of `from_values`."""
        values = dataclasses.asdict(self)
        for group, setting in (name.split(".") for name in values.pop("unresolved")):
            values[group][setting] = None
        return values

    def resolved(self, choices: Mapping[str, object]) -> Self:
        """With those choices for the settings that are unresolved. Any other keeps its value."""
        chosen = {name: value for name, value in choices.items() if name in self.unresolved}
        rest = tuple(name for name in self.unresolved if name not in chosen)
        return dataclasses.replace(with_settings(self, chosen), unresolved=rest)


def variant_of(variant: str, default: ExperimentConfig, paper: ExperimentConfig) -> ConfigDict:
    """One of the two, as a ConfigDict that refuses unknown names. Values are checked later."""
    if variant not in ("", "paper"):
        raise InputError(f"There is no variant `:{variant}`. The only one is `:paper`.")
    return ConfigDict((paper if variant else default).values(), type_safe=False).lock()


def as_paths(paths: Paths) -> list[Path]:
    if isinstance(paths, str):
        whole = paths and os.path.exists(paths)  # noqa: PTH110 (a URL is no such path)
        paths = (paths,) if whole else tuple(paths.split(","))
    return [as_path(path.strip()) for path in paths if path.strip()]
