"""The settings that say where a run's data is and how to read it."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from whenwhat_core.backbones.hub import canonical, is_hub_name
from whenwhat_core.config import Count, Fraction, Size, Weight
from whenwhat_core.io.paths import absolute, as_path, in_bucket, local_or_gcs

SPLITS = ("train", "val", "test")

# Several paths: a list, or one string with commas between them.
Paths = str | tuple[str, ...]


class FeatureKind(NamedTuple):
    step: float
    regions: int = 0  # in each row, if a row is a keyframe's regions
    backbone: str = ""
    finetune: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """`config.data`. Relative paths start from the working folder."""

    # Annotation files. Without `val`, the `held_out` share of the training videos serves as val.
    # 0 suits the data: a tenth, or up to a quarter if that gives five videos, as calibration needs.
    train: str = ""
    val: str = ""
    test: str = ""
    held_out: Fraction = 0.1
    # HDF5 files or folders of .npy or .npz files. Several are joined along the width, in order.
    # Or a folder of videos, from which `backbone` extracts them.
    features: Paths = ""
    # A hub name or a folder. With it, the run can be asked about video files. For a folder of
    # videos the default is SigLIP.
    backbone: str = ""
    # Seconds from one row of features to the next; 0 spreads the rows over the video's duration.
    step: Weight = 0.0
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
        return {"features": FeatureKind(self.step, backbone=self.backbone)}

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


def as_paths(paths: Paths) -> list[Path]:
    if isinstance(paths, str):
        whole = paths and not in_bucket(paths) and Path(paths).exists()
        paths = (paths,) if whole else tuple(paths.split(","))
    return [as_path(path.strip()) for path in paths if path.strip()]
