"""Predicted captions: one JSON object a line, a sheet, or the challenge's submission."""

import pickle
from collections.abc import Iterator, Sequence

import msgspec

from input_pipeline.annotations.boundaries import CAPTION_COLUMNS
from input_pipeline.annotations.records import FIELDS, Boundary
from input_pipeline.annotations.sheets import Layout, Table

SHEET_LAYOUT = Layout(
    {"boundary_id": ("boundary id",), **CAPTION_COLUMNS},
    required=("boundary_id", *CAPTION_COLUMNS),
    times=(),
    subject="predictions",
    usual_header="boundary_id, subject, status_before and status_after",
)


class Prediction(msgspec.Struct):
    boundary_id: str | int
    subject: str
    status_before: str
    status_after: str

    @property
    def captions(self) -> tuple[str, str, str]:
        return self.subject, self.status_before, self.status_after


def for_records(saved: Sequence[Prediction], boundaries: Sequence[Boundary]) -> list[Prediction]:
    """Those of a run's predictions that are for these boundaries, or none if any is missing."""
    known = {str(each.boundary_id): each for each in saved}
    ids = [boundary.id for boundary in boundaries]
    return [known[name] for name in ids] if known.keys() >= set(ids) else []


def submission(split: str, predictions: Sequence[Prediction]) -> tuple[str, bytes]:
    """A file of the challenge's submission, which must be a pickle."""
    names = ("Subject", "Status_Before", "Status_After")
    entries = {p.boundary_id: dict(zip(names, p.captions, strict=True)) for p in predictions}
    return f"submit_{split}.pkl", pickle.dumps(entries, protocol=3)


def sheet_rows(predictions: Sequence[Prediction]) -> Iterator[Sequence[object]]:
    """The header and a row for each boundary."""
    yield "boundary_id", *FIELDS
    yield from ((each.boundary_id, *each.captions) for each in predictions)


def from_sheet(table: Table) -> list[Prediction]:
    return [
        Prediction(
            table.text(row, "boundary_id"),
            *(row.cells[name] for name in CAPTION_COLUMNS),
        )
        for row in table.rows
    ]
