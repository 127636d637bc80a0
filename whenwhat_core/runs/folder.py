"""The run folder, which stands alone: settings, inputs, checkpoints and results."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked, read_json, write_json
from whenwhat_core.io.paths import absolute, as_path, in_bucket, is_absolute, real
from whenwhat_core.runs.lock import training_lock
from whenwhat_core.runs.migrations import upgrade_config
from whenwhat_core.runs.relocation import exists, guess_former_folder, relocated
from whenwhat_core.runs.versions import changes_since, current_versions

logger = logging.getLogger(__name__)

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
    # The code and libraries that trained it, in order. An empty entry stands for unknown ones.
    versions: list[dict[str, str]] = dataclasses.field(default_factory=list)
    folder: str = ""  # where the run was when the paths in `config` were written


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """The content of splits.json."""

    # The videos that the weights have seen, in this run or in one that it started from.
    trained_on: list[str] = dataclasses.field(default_factory=list)
    held_out: list[str] = dataclasses.field(default_factory=list)  # as val, if it has no file
    test_digest: str | None = None  # of the test annotations that metrics.json is about


def _is_gone(path: str) -> bool:
    return is_absolute(path) and not in_bucket(path) and not exists(as_path(path))


def _is_link(folder: Path, former: str) -> bool:
    """Whether the two are one folder, reached in two ways."""
    return not in_bucket(former) and real(folder) == real(Path(former))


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

    def _stored_manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            raise InputError(f"{self.folder} is not a run: it has no run.json. Train one first.")
        manifest = read_json(self.manifest_file, dict[str, Any])
        if manifest.get("format") not in range(1, FORMAT + 1):
            raise InputError(f"{self.folder} was made by a newer whenwhat. Upgrade.")
        stored = checked(manifest, Manifest, str(self.manifest_file))
        config = upgrade_config(stored.config, stored.recipes, stored.format)
        return dataclasses.replace(stored, config=config)

    def read_manifest(self) -> Manifest:
        """If the run was copied here with its data, the paths are those of the copy."""
        return self._relocated(self._stored_manifest())

    def _relocated(self, stored: Manifest) -> Manifest:
        former, train = stored.folder, stored.config.get("data", {}).get("train")
        if not former and isinstance(train, str) and _is_gone(train):
            former = guess_former_folder(train, self.folder)
        if not former or former == absolute(self.folder) or _is_link(self.folder, former):
            return stored
        config, recipes = relocated([stored.config, stored.recipes], former, self.folder)
        return dataclasses.replace(stored, config=config, recipes=recipes)

    def write_manifest(self, manifest: Manifest) -> None:
        """Also records where the run is, and adds today's versions to those that it has."""
        versions, now = manifest.versions, current_versions()
        if not (versions and versions[-1]) or changes_since(versions[-1]):
            versions = [*versions, now]
        here = dataclasses.replace(manifest, versions=versions, folder=absolute(self.folder))
        write_json(self.manifest_file, here)

    def report_changes(self) -> None:
        """Says if the run reads a copy of its data, or if the code has changed since it trained."""
        stored = self._stored_manifest()
        old, new = (each.config.get("data", {}) for each in (stored, self._relocated(stored)))
        if moved := [f"data.{name}={new[name]}" for name in new if new[name] != old[name]]:
            logger.info("%s has moved with its data: %s.", self.folder, ", ".join(moved))
        if stored.versions and (changes := changes_since(stored.versions[-1])):
            logger.warning(
                "The code or its libraries have changed since %s was trained: %s.",
                *(self.folder, ", ".join(changes)),
            )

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
