"""Predictions in the Moment-DETR form: one JSON object a line."""

from pathlib import Path
from typing import Annotated

import msgspec

from input_pipeline.annotations import Seconds
from whenwhat_core.errors import InputError
from whenwhat_core.files import numbered_lines, parse_json, read_text

# Start, end and score. Without scores, windows rank in the order given.
Window = Annotated[tuple[Seconds, ...], msgspec.Meta(min_length=2, max_length=3)]


class Prediction(msgspec.Struct, kw_only=True):
    qid: int | str
    vid: str | int | None = None
    query: str | None = None
    pred_relevant_windows: list[Window]


def read_predictions(path: Path) -> list[Prediction]:
    lines = numbered_lines(read_text(path))
    if not lines:
        raise InputError(f"{path} is empty.")
    return [parse_json(line, Prediction, f"{path}, line {number}") for number, line in lines]
