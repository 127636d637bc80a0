"""Sheets with a row for each sentence, or for each video's duration."""

import itertools

from input_pipeline import audit
from input_pipeline.annotations import headings
from input_pipeline.annotations.records import Sentence
from input_pipeline.annotations.sheets import Layout, Row, Table
from input_pipeline.annotations.source import Source
from input_pipeline.annotations.times import looks_like_span, rough_time
from input_pipeline.annotations.units import check_duration, check_not_span_lengths
from whenwhat_core.errors import InputError
from whenwhat_core.io.csv_text import unescape_formula

SENTENCES = Layout(
    {
        "video": headings.VIDEO,
        "sentence": headings.SENTENCE,
        "start": headings.START,
        "end": headings.END,
        "duration": headings.DURATION,
        "qid": ("qid",),
    },
    required=("video", "sentence"),
    times=("start", "end", "duration"),
    subject="annotations",
    usual_header="video, start, end and sentence",
)
_DURATIONS = Layout(
    {"video": headings.VIDEO, "duration": headings.DURATION},
    required=("video", "duration"),
    times=("duration",),
    subject="durations",
    usual_header="video and duration",
)


def sheet_sentences(source: Source) -> list[tuple[str, Sentence]]:
    table = Table(source, SENTENCES)
    if table.columns.keys() & {"start", "end"}:
        table.require("start", "end")
    else:
        _check_unlabelled(table)
    table.check_clock()
    whole_minutes = table.whole_minutes("start", "end")
    placed = []
    for index, row in enumerate(table.rows):
        video, text = (unescape_formula(table.text(row, name)) for name in ("video", "sentence"))
        start, end = table.seconds(row, "start"), table.seconds(row, "end")
        if (start is None) != (end is None):
            raise InputError(f"{table.place(row)}: give both start and end, or neither.")
        spans = () if start is None or end is None else ((start, end),)
        qid = row.cells.get("qid") or index
        sentence = Sentence(qid, video, text, spans, duration_in(table, row), (), whole_minutes)
        placed.append((f"line {row.line}", sentence))
    check_not_span_lengths((sentence for _, sentence in placed), source.path)
    return placed


def sheet_durations(source: Source) -> dict[str, float]:
    table = Table(source, _DURATIONS)
    table.check_clock()
    durations = ((row, duration_in(table, row)) for row in table.rows)
    return {table.text(row, "video"): duration for row, duration in durations if duration}


def duration_in(table: Table, row: Row) -> float | None:
    if (duration := table.seconds(row, "duration")) is None:
        return None
    if duration <= 0:
        raise InputError(f"{table.place(row)}: the duration must be above 0.")
    check_duration(duration, f"{table.place(row)}: the video")
    return duration


def _check_unlabelled(table: Table) -> None:
    """A sheet with no start and end may have its times under headings that are not known.

    It is refused if a column holds spans, or if two neighbours hold times of which the first is the
    earlier. Other columns of numbers are only noted, since they may be counts or ids.
    """
    columns = table.unread_columns()
    suspects = [
        name for name, cells in columns if _mostly([looks_like_span(c) for c in cells if c])
    ]
    times = [(name, [rough_time(cell) for cell in cells]) for name, cells in columns]
    for (first, starts), (second, ends) in itertools.pairwise(times):
        pairs = zip(starts, ends, strict=True)
        if _mostly([bool(start and end and start < end) for start, end in pairs if start or end]):
            suspects += [first, second]
    if suspects:
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(suspects))
        raise InputError(
            f"{table.place()}: these columns look like times, but their headings were not "
            f"understood: {names}. Give the times, in seconds, in two columns named start and "
            "end. If the sheet has no times, add those two columns and leave them empty."
        )
    audit.note(
        "columns of numbers that are not read; times must be under start and end",
        (name for name, cells in columns if _mostly([bool(rough_time(c)) for c in cells if c])),
    )


def _mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
