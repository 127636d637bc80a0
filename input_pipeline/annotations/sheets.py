"""Finding the table in a CSV file, a TSV file or a workbook, and reading its cells."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.annotations.source import Cell, Source, cell_text, several_parts
from input_pipeline.annotations.times import (
    EXCEL_CLOCK,
    are_whole_minutes,
    check_duration,
    evident_marks,
    parse_seconds,
)
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.csv_text import unescape_cell

DELIMITERS = ",;\t|"
# The header may stand below a title, within this many lines.
HEADER_LINES = 30
_FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!")


def _time_names(*words: str) -> tuple[str, ...]:
    patterns = ("{}", "{} time", "{}time", "time {}", "{} timestamp", "timestamp {}", "{} point")
    return tuple(pattern.format(word) for word in words for pattern in patterns)


# Each column's headings, best first.
VIDEO_HEADINGS = (
    *("video", "vid", "video id", "video name", "filename", "file name", "file", "id"),
    *("video file", "video path", "file path", "path"),
)
SENTENCE_HEADINGS = (
    "sentence",
    "query",
    "description",
    "caption",
    "text",
    "narration",
    "annotation",
)
START_HEADINGS = ("start", "start time", "begin", "from", *_time_names("start", "begin", "in"))
END_HEADINGS = ("end", "end time", "stop", "to", *_time_names("end", "stop", "finish", "out"))
DURATION_HEADINGS = ("duration", "video duration", "video length", "length")

_ELAN_UNITS = ("ss.msec", "hh:mm:ss.ms", "msec", "pal", "ntsc")
_BARE_UNIT = "|".join(["s|secs?|seconds|ms|milliseconds|frames?|min|minutes", *_ELAN_UNITS])
_UNIT = re.compile(rf"(.*?) ?(?:[(\[](.*)[)\]]|(?:\bin )??\b({_BARE_UNIT}))")
_IN_SECONDS = re.compile(r"(in )?(s|secs?|seconds|ss\.msec|[hms:.,0]*:[hms:.,0]*)")


class Heading(NamedTuple):
    name: str
    unit: str

    @property
    def in_seconds(self) -> bool:
        return not self.unit or bool(_IN_SECONDS.fullmatch(self.unit))

    @property
    def is_measure(self) -> bool:
        """Whether it ends in a unit, like `video-frames`, which holds a count and not a name."""
        return bool(re.fullmatch(_BARE_UNIT, self.unit))


def _parse_heading(cell: str) -> Heading:
    """`Start_Time (s)` -> ("start time", "s")"""
    words = re.sub(r"[_\-#*\ufeff]|(?<=[a-z])(?=[A-Z])", " ", cell).lower().split()
    name = " ".join(words).rstrip(":")
    match = _UNIT.fullmatch(name)
    if not match or not match[1]:
        return Heading(name, "")
    if match[1] == "duration" and match[3] in _ELAN_UNITS:  # in ELAN, that of the span
        return Heading("span duration", match[3])
    return Heading(match[1], match[2] or match[3] or "")


def _find_columns(
    header: Sequence[str], columns: Mapping[str, Sequence[str]], times: Sequence[str]
) -> dict[str, int]:
    """The index of each column that the header has.

    A heading whose unit does not suit the column is taken only if there is no other.
    """
    headings = [_parse_heading(cell) for cell in header]
    found = {}
    for column, accepted in columns.items():
        unsuited = [not h.in_seconds if column in times else h.is_measure for h in headings]
        candidates = [
            (unsuited[index], accepted.index(heading.name), index)
            for index, heading in enumerate(headings)
            if heading.name in accepted
        ]
        if candidates:
            found[column] = min(candidates)[-1]
    return found


class Layout(NamedTuple):
    """The table that a reader expects."""

    columns: Mapping[str, Sequence[str]]  # each column's accepted headings, best first
    required: Sequence[str]
    times: Sequence[str]  # the columns that hold seconds
    subject: str  # what the table holds, for messages
    usual_header: str  # its usual columns, for messages


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # unescaped, by the layout's name for each column that the file has
    raw: Sequence[Cell]  # every cell, in the header's order


class Header(NamedTuple):
    """A line that may be the header."""

    sheet: str  # empty in a text file
    line: int
    cells: list[str]
    delimiter: str = ","


class Table:
    """The rows under the first line that names the layout's required columns."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.path, self._times = source.path, layout.times
        self.header, self.columns = _find_header(source, layout)
        self._check_header()
        sheet, line = self.header.sheet, self.header.line
        below: Iterable[tuple[int, Sequence[Cell]]]
        if source.sheets:
            below = enumerate(source.sheets[sheet][line:], start=line + 1)
        else:
            below = self._split_lines(source.text)
        self.rows = list(self._read(below))
        if self.rows and _is_total(self.rows[-1]):
            self.rows.pop()

    def _check_header(self) -> None:
        headings = [_parse_heading(cell) for cell in self.header.cells]
        for column, index in self.columns.items():
            heading = headings[index]
            is_time = column in self._times
            if is_time:  # it may be given twice, in two units
                same = [other for other in headings if other == heading]
            else:
                same = [h for h in headings if h.name == heading.name and not h.is_measure]
            if len(same) > 1:
                raise InputError(f"{self.place()}: two columns are named {heading.name}.")
            if is_time and not heading.in_seconds:
                raise InputError(
                    f"{self.place()}: `{self.header.cells[index]}` must be in seconds, not "
                    f"{heading.unit}."
                )

    def _split_lines(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """The cells below the header, with the line on which each row starts."""
        above, delimiter = self.header.line, self.header.delimiter
        # The csv module would refuse spaces after a row's last quote.
        lines = itertools.islice(io.StringIO(text), above, None)
        lines_without_padding = (re.sub(r'(?<=") +$', "", line) for line in lines)
        reader = csv.reader(
            lines_without_padding, strict=True, delimiter=delimiter, skipinitialspace=True
        )
        width, line = len(self.header.cells), above + 1
        try:
            for cells in reader:
                if any(map(cell_text, cells[width:])):
                    raise InputError(
                        f"{self.path}, line {line}: more cells than the header has. Put quotes "
                        f"around a cell that has a {delimiter!r} in it."
                    )
                yield line, cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f'{self.path}, line {line}: a quote is not closed, or not doubled ("") inside a '
                f"cell: {error}"
            ) from None

    def _read(self, below: Iterable[tuple[int, Sequence[Cell]]]) -> Iterator[Row]:
        """Leaves out empty rows and repeats of the header."""
        width = len(self.header.cells)
        for line, cells in below:
            raw = [*cells, *[""] * width][:width]
            texts = [cell_text(cell) for cell in raw]
            if any(texts) and texts != self.header.cells:
                named = {name: unescape_cell(texts[index]) for name, index in self.columns.items()}
                yield Row(line, named, raw)

    def place(self, row: Row | None = None) -> str:
        """Where a row is, or else the header."""
        return _place(self.path, self.header.sheet, (row or self.header).line)

    def unread_columns(self) -> list[tuple[str, list[str]]]:
        """The heading and the cells of each column that the layout has no name for."""
        return [
            (heading, [cell_text(row.raw[index]) for row in self.rows])
            for index, heading in enumerate(self.header.cells)
            if index not in self.columns.values()
        ]

    def require(self, *columns: str) -> None:
        """Refuses a header that lacks any of those columns."""
        if missing := [column for column in columns if column not in self.columns]:
            raise _missing_columns(self.path, self.header, self.columns, missing)

    def text(self, row: Row, column: str) -> str:
        """A cell that must be filled."""
        if not (cell := row.cells[column]):
            raise InputError(f"{self.place(row)}: the {column} is empty.")
        if cell_text(row.raw[self.columns[column]]) in _FORMULA_ERRORS:
            raise InputError(
                f"{self.place(row)}: the {column} is {cell}, since the spreadsheet took it for a "
                "formula. Format that column as text, and enter it again."
            )
        return cell

    def seconds(self, row: Row, column: str) -> float | None:
        """None if the cell is empty or the column is missing."""
        if column not in self.columns:
            return None
        if isinstance(number := row.raw[self.columns[column]], float):
            return round(number, 9)
        try:
            return parse_seconds(row.cells[column], self._decimal_marks)
        except ValueError as error:
            raise InputError(
                f"{self.place(row)}: the {column} is `{row.cells[column][:40]}`{error}"
            ) from None

    def _decimal_marks(self, mark: str) -> list[str]:
        """The marks that may stand for decimals in this file, for a number such as 1,234.

        Other cells may show it. If none does, a comma is expected where semicolons separate the
        cells, and a point elsewhere.
        """
        is_usual = (mark == ",") == (self.header.delimiter == ";")
        return sorted(self._evident_marks) or ([mark] if is_usual else [".", ","])

    @functools.cached_property
    def _evident_marks(self) -> set[str]:
        return evident_marks(self._typed_cells(self._times))

    def _typed_cells(self, columns: Sequence[str]) -> Iterator[str]:
        """The cells of those columns that hold text."""
        indices = [self.columns[column] for column in columns if column in self.columns]
        cells = (row.raw[index] for row in self.rows for index in indices)
        return (cell for cell in cells if isinstance(cell, str))

    def whole_minutes(self, *columns: str) -> bool:
        """Whether the clock times in those columns all end in :00; see `EXCEL_CLOCK`."""
        return are_whole_minutes(self._typed_cells(columns))

    def check_clock(self) -> None:
        """Refuses a sheet whose times and durations all end in :00; see `EXCEL_CLOCK`.

        Such times still fit their durations, so no later check would notice them.
        """
        if self.whole_minutes("duration") and self.whole_minutes(*self._times):
            raise InputError(f"{self.path}: every time ends in :00. {EXCEL_CLOCK}")


def duration_in(table: Table, row: Row) -> float | None:
    if (duration := table.seconds(row, "duration")) is None:
        return None
    if duration <= 0:
        raise InputError(f"{table.place(row)}: the duration must be above 0.")
    check_duration(duration, f"{table.place(row)}: the video")
    return duration


def _possible_headers(source: Source) -> Iterator[Header]:
    def trimmed(cells: Sequence[Cell]) -> list[str]:
        texts = [cell_text(cell) for cell in cells]
        return texts[: max((index + 1 for index, text in enumerate(texts) if text), default=0)]

    for sheet, rows in source.sheets.items():
        for number, row in enumerate(rows[:HEADER_LINES], start=1):
            yield Header(sheet, number, trimmed(row))
    for number, line in enumerate(source.text.split("\n", HEADER_LINES)[:HEADER_LINES], start=1):
        for delimiter in DELIMITERS:
            reader = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            yield Header("", number, trimmed(next(reader, [])), delimiter)


def _matched_headers(source: Source, layout: Layout) -> list[tuple[Header, dict[str, int]]]:
    return [
        (header, _find_columns(header.cells, layout.columns, layout.times))
        for header in _possible_headers(source)
    ]


def has_column(source: Source, layout: Layout, column: str) -> bool:
    """Whether a line that may be the header names that column of the layout."""
    return any(column in found for _, found in _matched_headers(source, layout))


def _find_header(source: Source, layout: Layout) -> tuple[Header, dict[str, int]]:
    """The header, and the index of each of the layout's columns in it."""
    candidates = _matched_headers(source, layout)
    complete = [each for each in candidates if each[1].keys() >= set(layout.required)]
    if len(sheets := list(dict.fromkeys(header.sheet for header, _ in complete))) > 1:
        raise several_parts(source.path, "sheets", sheets)
    if complete:
        return complete[0]
    if partial := [each for each in candidates if each[1] and len(each[0].cells) > 1]:
        header, found = max(partial, key=lambda each: len(each[1]))
        missing = [column for column in layout.required if column not in found]
        raise _missing_columns(source.path, header, found, missing)
    raise InputError(
        f"{source.path}, line 1: not a known form of {layout.subject}. A table needs a header "
        f"with the columns {layout.usual_header}."
    )


def _missing_columns(
    path: Path, header: Header, found: Mapping[str, int], missing: Sequence[str]
) -> InputError:
    message = f"the header has no column named {' or '.join(missing)}."
    others = [f"`{cell[:40]}`" for i, cell in enumerate(header.cells) if i not in found.values()]
    if others:
        message += f" These headings were not understood: {first_few(others, 12)}."
    return InputError(f"{_place(path, header.sheet, header.line)}: {message}")


def _place(path: Path, sheet: str, line: int) -> str:
    return f"{path}, sheet {sheet}, row {line}" if sheet else f"{path}, line {line}"


def _is_total(row: Row) -> bool:
    """A spreadsheet's closing row: the word Total, and otherwise only numbers."""
    words = [cell.lower().rstrip(":") for cell in row.cells.values() if re.search(r"[^\d\W]", cell)]
    return words == ["total"]
