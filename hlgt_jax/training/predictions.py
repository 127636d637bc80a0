"""Predictions in the Moment-DETR form: one JSON object a line, or a sheet of the same."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec

from input_pipeline.annotations.records import Seconds, Sentence
from input_pipeline.annotations.sheets import Layout, Table
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked

# Start, end and score. Without scores, windows rank in the order given.
Window = Annotated[tuple[Seconds, ...], msgspec.Meta(min_length=2, max_length=3)]

SHEET_HEADER = ("qid", "video", "sentence", "rank", "start", "end", "score", "presence")
SHEET_LAYOUT = Layout(
    {name: (name,) for name in ("qid", "video", "rank", "start", "end", "score")},
    required=("qid", "start", "end"),
    times=("start", "end", "score", "rank"),
    subject="predictions",
    usual_header="qid, start and end",
)


class Prediction(msgspec.Struct, kw_only=True, omit_defaults=True):
    qid: int | str
    vid: str | int | None = None
    query: str | None = None
    pred_relevant_windows: list[Window]
    presence: float | None = None  # the probability that it happens in this video at all
    pred_saliency_scores: list[Seconds] | None = None  # for each of QVHighlights' clips
    support: float | None = None  # the first span's mean relevance; only while calibrating


def for_records(saved: Sequence[Prediction], sentences: Sequence[Sentence]) -> list[Prediction]:
    """Those of a run's predictions that are for these very sentences, or none if any is missing."""
    known = {(str(each.qid), each.vid, each.query): each for each in saved}
    keys = [(str(sentence.qid), sentence.video, sentence.text) for sentence in sentences]
    return [known[key] for key in keys] if known.keys() >= set(keys) else []


def submission(split: str, predictions: list[Prediction]) -> tuple[str, bytes]:
    """A file of QVHighlights' submission."""
    return f"hl_{split}_submission.jsonl", msgspec.json.Encoder().encode_lines(predictions)


def sheet_rows(predictions: Sequence[Prediction]) -> Iterator[Sequence[object]]:
    """The header and a row for each window. A sentence with none has one row with no times."""
    yield SHEET_HEADER
    for each in predictions:
        ranked = [(rank, *window) for rank, window in enumerate(each.pred_relevant_windows, 1)]
        for cells in ranked or [()]:
            yield each.qid, each.vid, each.query, *(*cells, *[None] * 4)[:4], each.presence


def from_sheet(table: Table) -> list[Prediction]:
    """A sentence's windows go by their rank, so that the sheet may be sorted in any way."""
    windows: dict[tuple[str, str], list[tuple[float, Window]]] = {}
    for row in table.rows:
        qid, video = table.text(row, "qid"), row.cells.get("video", "")
        own = windows.setdefault((qid, video), [])
        start, end, score, rank = (table.seconds(row, name) for name in SHEET_LAYOUT.times)
        if (start is None) != (end is None):
            raise InputError(f"{table.place(row)}: give both start and end, or neither.")
        if start is not None:
            window = (start, end) if score is None else (start, end, score)
            own.append((rank or 0, checked(window, tuple[Seconds, ...], table.place(row))))
    return [
        Prediction(
            qid=qid,
            vid=video or None,
            pred_relevant_windows=[window for _, window in sorted(own, key=lambda pair: pair[0])],
        )
        for (qid, video), own in windows.items()
    ]
