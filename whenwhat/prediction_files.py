"""Files of predictions, for either task: JSON Lines, CSV, and the benchmarks' submissions."""

import importlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from input_pipeline.annotations.sheets import Table, has_column
from input_pipeline.annotations.source import read_source
from whenwhat.outputs import write_result
from whenwhat_core.errors import InputError
from whenwhat_core.io.csv_text import encode_csv
from whenwhat_core.io.files import checked
from whenwhat_core.training.scores import ItemScores

# Each task's model package. They are imported one at a time, so that `score` starts sooner.
TASKS = {"grounding": "hlgt_jax", "captioning": "gebc_jax"}


def forms(task: str) -> Any:
    """The module that defines a task's predictions."""
    return importlib.import_module(f"{TASKS[task]}.training.predictions")


def metrics(task: str) -> Any:
    """The module that scores them."""
    return importlib.import_module(f"{TASKS[task]}.training.metrics")


def read_annotations(task: str, path: Path, durations: Sequence[Path]) -> list[Any]:
    """What a task's predictions are scored against."""
    if task == "captioning":
        from input_pipeline.annotations.boundaries import read_boundaries

        return read_boundaries(path, durations)
    from input_pipeline.annotations.sentences import read_sentences

    return read_sentences(path, durations)


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def write_predictions(path: Path, task: str, predictions: list[Any]) -> None:
    if is_csv(path):
        write_result(path, encode_csv(forms(task).sheet_rows(predictions)))
    else:
        write_result(path, msgspec.json.Encoder().encode_lines(predictions))


def write_errors(path: Path, task: str, marks: ItemScores) -> None:
    """The truth, the prediction and the score of each example, worst first."""
    rows = [*metrics(task).error_rows(marks)]
    if is_csv(path):
        write_result(path, encode_csv([[*rows[0]], *([*row.values()] for row in rows)]))
    else:
        write_result(path, msgspec.json.Encoder().encode_lines(rows))


def write_submission(path: Path, task: str, splits: Mapping[str, list[Any]]) -> None:
    import zipfile  # not at the top, since `score` should start quickly

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for split, predictions in splits.items():
            archive.writestr(*forms(task).submission(split, predictions))
    write_result(path, content.getvalue())


def read_predictions(path: Path) -> tuple[str, list[Any]]:
    """The task and the predictions. Both the task and the form are told from the content."""
    source = read_source(path)
    if source.is_json:
        records = source.json_records()
        first = records[0][1] if records else None
        task = "captioning" if isinstance(first, dict) and "boundary_id" in first else "grounding"
        form, name = forms(task).Prediction, str(path)
        predictions = [checked(value, form, f"{name}, {place}") for place, value in records]
    else:
        is_captions = has_column(source, forms("captioning").SHEET_LAYOUT, "boundary_id")
        task = "captioning" if is_captions else "grounding"
        predictions = forms(task).from_sheet(Table(source, forms(task).SHEET_LAYOUT))
    if not predictions:
        raise InputError(f"{path} holds no predictions.")
    return task, predictions
