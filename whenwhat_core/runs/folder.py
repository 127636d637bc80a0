"""The run folder, which stands alone: settings, inputs, checkpoints and results."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked, read_json, write_json
from whenwhat_core.io.paths import as_path
from whenwhat_core.runs.lock import training_lock
from whenwhat_core.runs.migrations import upgrade_config

FORMAT = 3  # `migrations` reads the earlier formats.


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of run.json."""

    config: dict[str, Any]
    recipes: dict[str, Any]  # by the setting that names the features
    labels: tuple[str, ...]  # the types of boundary that training saw
    data_digest: str  # of the train and val annotations
    format: int = FORMAT
    began_in_format: int = 1  # The folder may still hold weights in that format.


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """The content of splits.json."""

    # The videos that the weights have seen, in this run or in one that it started from.
    trained_on: list[str] = dataclasses.field(default_factory=list)
    held_out: list[str] = dataclasses.field(default_factory=list)  # as val, if it has no file
    test_digest: str | None = None  # of the test annotations that metrics.json is about


class RunFolder:
    """The paths of a run's files."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = as_path(folder)
        self.manifest_file = self.folder / "run.json"
        self.splits_file = self.folder / "splits.json"
        self.metrics_file = self.folder / "metrics.json"
        self.history_file = self.folder / "history.jsonl"
        self.audit_file = self.folder / "audit.json"
        self.weights_file = self.folder / "weights.safetensors"
        self.vocabulary_file = self.folder / "vocabulary.json"
        self.word_vectors_file = self.folder / "word_vectors.npy"
        self.curves_file = self.folder / "curves.png"
        self.tensorboard = self.folder / "tensorboard"
        self.predictions = self.folder / "predictions"
        self.demo_data = self.folder / "data"
        self.latest = self.folder / "checkpoints" / "latest"
        self.best = self.folder / "checkpoints" / "best"

    def read_manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            raise InputError(f"{self.folder} is not a run: it has no run.json. Train one first.")
        manifest = read_json(self.manifest_file, dict[str, Any])
        if manifest.get("format") not in range(1, FORMAT + 1):
            raise InputError(f"{self.folder} was made by a newer whenwhat. Upgrade.")
        stored = checked(manifest, Manifest, str(self.manifest_file))
        config = upgrade_config(stored.config, stored.recipes, stored.format)
        return dataclasses.replace(stored, config=config)

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self.manifest_file, manifest)

    def read_data_record(self) -> DataRecord | None:
        """None for a run of format 1."""
        return read_json(self.splits_file, DataRecord) if self.splits_file.exists() else None

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Holds the folder for training, unless that could overwrite someone's files."""
        ours = [self.metrics_file, self.history_file, self.audit_file, self.weights_file]
        ours += [self.predictions, self.latest.parent, self.curves_file]
        ours += [self.vocabulary_file, self.word_vectors_file, self.splits_file]
        if self.manifest_file.exists():
            self.read_manifest()
        elif taken := [path.name for path in ours if path.exists()]:
            raise InputError(
                f"{self.folder} is not a run, yet has {', '.join(taken)}. Choose another --workdir."
            )
        return training_lock(self.folder)
