"""CSV and TSV files, as spreadsheets save them and as people type them."""

import csv
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from whenwhat_core.errors import InputError

DELIMITERS = ",;\t|"
# The header may stand below a title, within this many lines.
HEADER_LINES = 30
VIDEO_NAMES = ("video", "vid", "video id", "video name", "filename", "file name", "file", "id")
DURATION_NAMES = ("duration", "video duration", "video length", "length")
EXCEL_CLOCK = (
    "A spreadsheet reads 1:02 as an hour and two minutes, and saves it as 1:02:00. Write the times "
    "in seconds, or as 0:01:02."
)

_UNIT = re.compile(r"(.*?) ?(?:[(\[](.*)[)\]]|(?:in )?\b(s|secs?|seconds|ms|frames?|min|minutes))")
_IN_SECONDS = re.compile(r"(in )?(s|secs?|seconds|[hms:.,0]*:[hms:.,0]*)")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)(?: ?([ap])m)?")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,2}})?")


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}  # by their decimal mark


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by the reader's name for the column; only those that the file has


class Table:
    """The rows under the first line that names the required columns.

    `columns` gives each column's accepted headings, best first; `times` names those of seconds.
    """

    def __init__(
        self,
        path: Path,
        text: str,
        columns: Mapping[str, Sequence[str]],
        *,
        required: Sequence[str],
        times: Sequence[str],
    ) -> None:
        self._path, self._times = path, times
        self.rows: list[Row] = []
        self.columns: dict[str, int] = {}  # empty if there is no header
        lines = io.StringIO(text)
        for number, line in enumerate(itertools.islice(lines, HEADER_LINES), start=1):
            for self._delimiter in DELIMITERS:
                header = next(csv.reader([line[:10_000]], **self._dialect), [])
                names = [_heading(cell)[0] for cell in header]
                found = {
                    column: names.index(matches[0])
                    for column, accepted in columns.items()
                    if (matches := [name for name in accepted if name in names])
                }
                if found.keys() >= set(required):
                    self.columns = found
                    self._check_header(header, number)
                    self.rows = list(self._read(lines, header, number))
                    if self.rows and _is_total(self.rows[-1]):
                        self.rows.pop()
                    return

    @property
    def _dialect(self) -> dict:
        return {"delimiter": self._delimiter, "skipinitialspace": True}

    def _check_header(self, header: list[str], line: int) -> None:
        headings = [_heading(cell) for cell in header]
        for column, place in self.columns.items():
            name, unit = headings[place]
            if [other for other, _ in headings].count(name) > 1:
                raise InputError(f"{self._path}, line {line}: two columns are named {name}.")
            if column in self._times and unit and not _IN_SECONDS.fullmatch(unit):
                raise InputError(
                    f"{self._path}, line {line}: `{header[place]}` must be in seconds, not {unit}."
                )

    def _read(self, lines: Iterator[str], header: list[str], above: int) -> Iterator[Row]:
        reader = csv.reader(map(self._unpadded, lines), strict=True, **self._dialect)
        width = max(place for place, name in enumerate(header) if name.strip()) + 1
        header = [name.strip().lstrip("\ufeff") for name in header[:width]]
        line = above + 1
        try:
            for raw in reader:
                cells = [cell.strip().lstrip("\ufeff") for cell in raw] + [""] * width
                if any(cells[width:]):
                    raise InputError(
                        f"{self._path}, line {line}: more cells than the header has. Put quotes "
                        f"around a cell that has a {self._delimiter!r} in it."
                    )
                if any(cells) and cells[:width] != header:
                    yield Row(line, {name: cells[place] for name, place in self.columns.items()})
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f'{self._path}, line {line}: a quote is not closed, or not doubled ("") inside a '
                f"cell: {error}"
            ) from None

    def _unpadded(self, line: str) -> str:
        """Without spaces after a row's last quote, which the csv module would refuse."""
        return re.sub(r'(?<=") +$', "", line)

    def place(self, row: Row) -> str:
        return f"{self._path}, line {row.line}"

    def text(self, row: Row, column: str) -> str:
        """A cell that must be filled."""
        if not (cell := row.cells[column]):
            raise InputError(f"{self.place(row)}: the {column} is empty.")
        if cell in ("#NAME?", "#VALUE!", "#REF!", "#N/A"):
            raise InputError(
                f"{self.place(row)}: the {column} is {cell}, since the spreadsheet took it for a "
                "formula. Format that column as text, and enter it again."
            )
        return cell

    def seconds(self, row: Row, column: str) -> float | None:
        """From 75.5, 75,5, 1:15.5 or 0:01:15.5. None if the cell or its column is missing."""
        if not (cell := _plain(row.cells.get(column, ""))):
            return None
        found = f"{self.place(row)}: the {column} is `{row.cells[column][:40]}`"
        if clock := _CLOCK.fullmatch(cell):
            hours = int(clock[1] or 0)
            if clock[4]:  # a spreadsheet may show 0:01:02 as 12:01:02 AM
                hours = hours % 12 + 12 * (clock[4] == "p")
            if clock[1] is not None or not clock[4]:
                seconds = float(clock[3].replace(",", "."))
                return round(3600 * hours + 60 * int(clock[2]) + seconds, 9)
            raise InputError(f"{found}, a time of day. {EXCEL_CLOCK}")
        marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]
        if either := _EITHER_MARK.fullmatch(cell):
            marks = sorted(self._decimal_marks) or self._usual_marks(either[1])
            if len(marks) > 1:
                raise InputError(
                    f"{found}, in which `{either[1]}` may mark decimals or thousands. Write it "
                    "with no mark for thousands, or with a fourth decimal."
                )
        if not marks:
            raise InputError(f"{found}. Write seconds, mm:ss or hh:mm:ss.")
        return float(re.sub(rf"[^\d{marks[0]}e+-]", "", cell).replace(",", "."))

    def _usual_marks(self, mark: str) -> list[str]:
        """Where no other cell tells: semicolons go with decimal commas, the rest with points."""
        return [mark] if (mark == ",") == (self._delimiter == ";") else [".", ","]

    def _time_cells(self) -> Iterator[str]:
        return (_plain(row.cells.get(name, "")) for row in self.rows for name in self._times)

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        """Those of the cells that can be read in only one way."""
        marks = set()
        for cell in self._time_cells():
            if len(own := [m for m, number in _NUMBERS.items() if number.fullmatch(cell)]) == 1:
                marks.update(own)
        return marks

    def whole_minutes(self, *columns: str) -> bool:
        """Whether the clock times in those columns all end in :00, as `EXCEL_CLOCK` leaves them."""
        cells = (_plain(row.cells.get(name, "")) for row in self.rows for name in columns)
        clocks = [clock for cell in cells if (clock := _CLOCK.fullmatch(cell)) and clock[1]]
        return bool(clocks) and all(clock[3] == "00" for clock in clocks)


def _is_total(row: Row) -> bool:
    """A spreadsheet's closing row: the word Total, and otherwise only numbers."""
    words = [cell.lower().rstrip(":") for cell in row.cells.values() if re.search(r"[^\d\W]", cell)]
    return words == ["total"]


def _heading(cell: str) -> tuple[str, str]:
    """ "Start_Time (s)" -> ("start time", "s")"""
    name = " ".join(re.sub(r"[_\-#*\ufeff]|(?<=[a-z])(?=[A-Z])", " ", cell).lower().split())
    match = _UNIT.fullmatch(name.rstrip(":"))
    return (match[1], match[2] or match[3]) if match and match[1] else (name.rstrip(":"), "")


def _plain(cell: str) -> str:
    """Without a unit, a spreadsheet's marks for text, and the typographer's spaces and minus."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").split())
    return re.sub(r'^\'|^="(.*)"$|(?<=\d) ?(?:s|secs?|seconds)$', r"\1", cell)
