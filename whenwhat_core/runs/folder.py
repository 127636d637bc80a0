"""The run folder, which stands alone: settings, inputs, checkpoints and results."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, write_json
from whenwhat_core.io.paths import as_path
from whenwhat_core.runs.lock import training_lock

FORMAT = 1
# Settings that may change when a run is resumed. Only the first ones reopen a finished run.
SCHEDULE = frozenset(["train.epochs", "train.max_steps", "train.patience"])
HARMLESS = SCHEDULE | {
    *("train.checkpoint_every", "train.parallelism", "train.accumulation", "train.shard_optimizer"),
    *("data.source", "data.tfds_dir", "data.published"),
}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of run.json."""

    config: dict[str, Any]
    recipes: dict[str, Any]  # by the setting that names the features
    labels: tuple[str, ...]  # the types of boundary that training saw
    data_digest: str  # of the train and val annotations
    format: int = FORMAT


class RunFolder:
    def __init__(self, folder: Path | str) -> None:
        self.folder = as_path(folder)
        self.manifest_file = self.folder / "run.json"
        self.metrics_file = self.folder / "metrics.json"
        self.history_file = self.folder / "history.jsonl"
        self.audit_file = self.folder / "audit.json"
        self.weights_file = self.folder / "weights.safetensors"
        self.vocabulary_file = self.folder / "vocabulary.json"
        self.word_vectors_file = self.folder / "word_vectors.npy"
        self.curves_file = self.folder / "curves.png"
        self.tensorboard = self.folder / "tensorboard"
        self.predictions = self.folder / "predictions"
        self.latest = self.folder / "checkpoints" / "latest"
        self.best = self.folder / "checkpoints" / "best"

    def read_manifest(self) -> Manifest:
        if not self.manifest_file.exists():
            raise InputError(f"{self.folder} is not a run: it has no run.json. Train one first.")
        if read_json(self.manifest_file, dict[str, Any]).get("format") != FORMAT:
            raise InputError(f"{self.folder} was not made by this version of whenwhat. Upgrade.")
        return read_json(self.manifest_file, Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self.manifest_file, manifest)

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Holds the folder for training, unless that could overwrite someone's files."""
        ours = [self.metrics_file, self.history_file, self.audit_file, self.weights_file]
        ours += [self.predictions, self.latest.parent, self.curves_file]
        ours += [self.vocabulary_file, self.word_vectors_file]
        if self.manifest_file.exists():
            self.read_manifest()
        elif taken := [path.name for path in ours if path.exists()]:
            raise InputError(
                f"{self.folder} is not a run, yet has {', '.join(taken)}. Choose another --workdir."
            )
        return training_lock(self.folder)

    def changes(self, config: dict[str, Any]) -> list[str]:
        """The names of the settings that differ from the run's. Refuses any that is harmful."""
        old, new = flatten(self.read_manifest().config), flatten(config)
        changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
        harmful = [name for name in changed if name not in HARMLESS]
        if harmful:
            lines = "".join(
                f"\n  {name}: {old.get(name)!r} -> {new.get(name)!r}" for name in harmful
            )
            raise InputError(
                f"{self.folder} holds a run with other settings:{lines}\n"
                "Choose another --workdir, or go back to those settings to resume."
            )
        return changed


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = list(value) if isinstance(value, tuple) else value
    return flat
