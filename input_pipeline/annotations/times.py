"""Times as people type them into a sheet: 75.5, 75,5, 1:15.5 or 0:01:15.5."""

import re
import unicodedata
from collections.abc import Callable, Iterable

EXCEL_CLOCK = (
    "A spreadsheet reads 1:02 as an hour and two minutes, and saves it as 1:02:00. Write the times "
    "in seconds, or as 0:01:02."
)

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)(?: ?([ap])m)?")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")
_ANY_TIME = r"\d[\d:.,]*(?: ?[a-z]{1,7})?"
_RANGE = re.compile(rf"[(\[]*{_ANY_TIME}(?: ?(?:-+>?|\u2013|to) ?|[,;]? ){_ANY_TIME}[)\]]*")
_BRACKETED_PAIR = re.compile(r"[(\[]+[\d.:]+,[\d.:]+[)\]]+")


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,2}})?")


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}  # by their decimal mark


def parse_seconds(cell: str, decimal_marks: Callable[[str], list[str]]) -> float | None:
    """None for an empty cell. A ValueError's message goes on from "the start is `...`".

    `decimal_marks` is asked about the mark in a number such as 1,234, which has two readings, and
    returns the marks that may stand for decimals in this file.
    """
    if not (cell := _plain(cell)):
        return None
    if clock := _CLOCK.fullmatch(cell):
        hours = int(clock[1] or 0)
        if clock[4] and clock[1] is None:
            raise ValueError(f", a time of day. {EXCEL_CLOCK}")
        if clock[4]:  # a spreadsheet may show 0:01:02 as 12:01:02 AM
            hours = hours % 12 + 12 * (clock[4] == "p")
        return round(3600 * hours + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), 9)
    marks = _possible_marks(cell)
    if (either := _EITHER_MARK.fullmatch(cell)) and len(marks := decimal_marks(either[1])) > 1:
        raise ValueError(
            f", in which `{either[1]}` may mark decimals or thousands. Write it with no mark for "
            "thousands, or with a fourth decimal."
        )
    if _DATE.fullmatch(cell):
        raise ValueError(", a date. Format that column as text, and enter the times again.")
    if not marks:
        raise ValueError(". Write seconds, mm:ss or hh:mm:ss.")
    return float(re.sub(rf"[^\d{marks[0]}e+-]", "", cell).replace(",", "."))


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that can be read in only one way."""
    return {marks[0] for cell in cells if len(marks := _possible_marks(_plain(cell))) == 1}


def are_whole_minutes(cells: Iterable[str]) -> bool:
    """Whether there are h:mm:ss times and all end in :00, as `EXCEL_CLOCK` leaves them."""
    clocks = [clock for cell in cells if (clock := _CLOCK.fullmatch(_plain(cell))) and clock[1]]
    return bool(clocks) and all(clock[3] == "00" for clock in clocks)


def rough_time(cell: str) -> tuple[int, float] | None:
    """A key that orders times of any notation or unit; None if the cell looks like no time."""
    match = re.fullmatch(r"((?:\d{1,9}:)*)(\d+(?:[.,]\d+)?)(?: ?(?:ms|min|[ap]m))?", _plain(cell))
    if not match:
        return None
    minutes = 0
    for field in match[1].split(":")[:-1]:
        minutes = 60 * minutes + int(field)
    return minutes, float(match[2].replace(",", "."))


def looks_like_span(cell: str) -> bool:
    """As `2-7`, `0:02 to 0:07` and `[2, 7]` do."""
    cell = _plain(cell[:100])
    is_year_and_month = re.fullmatch(r"\d{4}-\d\d", cell)
    return bool(_RANGE.fullmatch(cell) or _BRACKETED_PAIR.fullmatch(cell)) and not is_year_and_month


def _possible_marks(cell: str) -> list[str]:
    return [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]


def _plain(cell: str) -> str:
    """Lower case, with no unit or spreadsheet's text marker, and with ASCII spaces and minus."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").split())
    return re.sub(r'^\'|^="(.*)"$|(?<=\d) ?(?:s|secs?|seconds)$', r"\1", cell)
