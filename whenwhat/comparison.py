"""Comparing runs and anyone's predictions on the same annotations.

A finished run's saved predictions are used, so that JAX is imported only if something must predict.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline import audit
from input_pipeline.annotations.source import split_part
from input_pipeline.annotations.splits import missing_files, videos_of
from input_pipeline.config import DataConfig, as_paths
from whenwhat import prediction_files
from whenwhat.run_data import own_splits
from whenwhat.settings import differing, result_settings
from whenwhat_core.backbones.hub import is_hub_name
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path
from whenwhat_core.runs.folder import Manifest, RunFolder
from whenwhat_core.training.scores import ItemScores, Scores, averaged, spread

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A run, a file of predictions or, with neither, an untrained backbone."""

    name: str  # as the user gave it
    task: str
    manifest: Manifest | None = None
    predictions: list[Any] | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    """One entry, or several runs that differ only in their seeds. Scores are in percent."""

    names: list[str]
    seeds: list[int]  # empty unless these are runs
    settings: dict[str, Any]  # those that differ between rows
    scores: Scores  # the mean of the runs
    spread: Scores | None  # their standard deviation
    interval: dict[str, list[float]] | None
    difference: Scores | None  # from the first row
    difference_interval: dict[str, list[float]] | None


@dataclasses.dataclass(frozen=True)
class Comparison:
    task: str
    annotations: str  # a file, or a split of the first run
    examples: int
    videos: int
    strict: bool
    rows: list[Row]


def _open(name: str) -> Entry:
    path = as_path(name)
    if not (path.is_dir() or split_part(path)[0].exists() or is_hub_name(name)):
        raise InputError(f"{name} does not exist. Name a run or a file of predictions.")
    if split_part(path)[0].exists() and not path.is_dir():
        task, predictions = prediction_files.read_predictions(path)
        return Entry(name, task, predictions=predictions)
    if not (run := RunFolder(path)).manifest_file.exists():
        from hlgt_jax.serving.untrained import names_backbone

        if names_backbone(name):
            return Entry(name, "grounding")
    manifest = run.read_manifest()
    if manifest.config.get("task") not in prediction_files.TASKS:
        raise InputError(f"{run.manifest_file} names no known task.")
    run.report_changes()
    return Entry(name, manifest.config["task"], manifest)


def open_entries(names: Sequence[str]) -> list[Entry]:
    first, *others = entries = [_open(name) for name in dict.fromkeys(names)]
    for other in others:
        if other.task != first.task:
            raise InputError(
                f"{first.name} is for {first.task}, but {other.name} for {other.task}."
            )
    return entries


def _saved(run: RunFolder, split: str) -> list[Any]:
    """Empty for a run that is not finished, where any would be those of earlier weights."""
    file = run.predictions / f"{split}.jsonl"
    is_current = run.metrics_file.exists() and file.exists()
    return prediction_files.read_predictions(file)[1] if is_current else []


def _own_annotations(
    run: RunFolder, task: str, split: str | None, durations: list[Path]
) -> tuple[str, Sequence[Any]]:
    """The split's name and records. By default it is test, if that is labelled, or else val."""
    form: type[DataConfig] = DataConfig
    if task == "captioning":
        from gebc_jax.config import CaptionDataConfig as form
    data = freeze(run.read_manifest().config["data"], form).in_demo(run.demo_data)

    def read(path: Path, data: DataConfig) -> list[Any]:
        return prediction_files.read_annotations(task, path, durations or data.paths()["durations"])

    for name in [split] if split else ["test", "val"]:
        if missing := missing_files(data, [name if name == "test" or data.val else "train"]):
            raise InputError(f"{run.folder}: {missing[0]}. Put it back, or give --annotations.")
        records: Sequence[Any] = own_splits(read, run, data, [name]).get(name, [])
        if getattr(data, "text_only", False) and (saved := _saved(run, name)):
            chosen = {str(each.boundary_id) for each in saved}  # such a run scores only some
            records = [record for record in records if record.id in chosen]
        if any(record.spans if task == "grounding" else record.captions for record in records):
            return f"the {name} split of {run.folder}", records
    raise InputError(f"{run.folder} has no labelled {name} split. Give --annotations.")


def _predictions(entry: Entry, records: Sequence[Any], paths: Mapping[str, str]) -> list[Any]:
    if entry.predictions is not None:
        return entry.predictions
    if entry.manifest:
        run = RunFolder(entry.name)
        if known := run.read_data_record():
            seen = sorted({*known.trained_on} & {*videos_of(records)})
            audit.note("videos that it was trained on", seen)
        for split in () if paths else ("val", "test"):
            saved = _saved(run, split)
            if found := prediction_files.forms(entry.task).for_records(saved, records):
                return found
    logger.info("Predicting with %s.", entry.name)
    from whenwhat.evaluation import Ensemble

    return Ensemble([entry.name]).predict_records(records, paths)


def _groups(entries: Sequence[Entry]) -> list[tuple[dict[str, Any], list[Entry]]]:
    """Each row's settings and entries. Runs share a row if their settings and code are the same."""
    runs = {entry.name: entry.manifest for entry in entries if entry.manifest}
    settings = dict(zip(runs, result_settings([*runs.values()]), strict=True))
    for name, manifest in runs.items():
        codes = dict.fromkeys(each.get("code", "unknown") for each in manifest.versions or [{}])
        settings[name]["code"] = "+".join(codes)
    names = differing([*settings.values()])
    groups: dict[str, tuple[dict[str, Any], list[Entry]]] = {}
    for entry in entries:
        own = {name: settings[entry.name].get(name) for name in names if entry.manifest}
        groups.setdefault(repr(own if entry.manifest else entry.name), (own, []))[1].append(entry)
    return [*groups.values()]


def compare(
    entries: Sequence[Entry],
    annotations: Path | None = None,
    split: str | None = None,
    paths: Mapping[str, str] | None = None,
    **scoring: bool,
) -> Comparison:
    """Scores all on the annotations or, given none, on a split of the first run.

    `paths` stand in for the runs' data settings of the same names.
    """
    task, paths = entries[0].task, dict(paths or {})
    for entry in entries:
        if not (entry.manifest or entry.predictions or "features" in paths):
            raise InputError(
                f"{entry.name} is no run and no file. If it is a backbone, give --features."
            )
    durations = as_paths(paths.pop("durations", ""))
    if annotations:
        records: Sequence[Any] = prediction_files.read_annotations(task, annotations, durations)
        source = str(annotations)
    elif first_run := next((entry.name for entry in entries if entry.manifest), None):
        source, records = _own_annotations(RunFolder(first_run), task, split, durations)
    else:
        raise InputError("With no run among them, give --annotations to score against.")

    def mark(entry: Entry) -> ItemScores:
        with audit.about(entry.name):
            predictions = _predictions(entry, records, paths)
            try:
                return prediction_files.metrics(task).mark(records, predictions, **scoring)
            except InputError as error:
                raise InputError(f"Scoring {entry.name} on {source}: {error}") from None

    groups = [(settings, own, [*map(mark, own)]) for settings, own in _groups(entries)]
    first, rows = averaged(groups[0][2]), list[Row]()
    for settings, own, marks in groups:
        mean = averaged(marks)
        difference = mean.minus(first) if rows else None
        row = Row(
            names=[entry.name for entry in own],
            seeds=[entry.manifest.config["seed"] for entry in own if entry.manifest],
            settings=settings,
            scores=mean.scores(),
            spread=spread(marks) if len(marks) > 1 else None,
            interval=mean.intervals(),
            difference=difference.scores() if difference else None,
            difference_interval=difference.intervals() if difference else None,
        )
        rows.append(row)
    strict = scoring.get("strict", False)
    return Comparison(task, source, len(first.videos), len({*first.videos}), strict, rows)
