"""Reading times as people type them (75.5, 75,5, 1:15.5), and checking that they are seconds."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from input_pipeline.annotations.records import Sentence
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import VIDEO_SECONDS, check_seconds

# Times that are over this many times their video's duration cannot be frame numbers.
_HIGHEST_FRAME_RATE = 125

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
    """None for an empty cell. A ValueError's message is to be appended to "the start is `...`".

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


class Timed(NamedTuple):
    """A span, or a boundary as a span of no length, in a video of known duration."""

    name: str
    video: str
    start: float
    end: float
    duration: float


def check_in_seconds(overrunning: Sequence[Timed], total: int, subject: object) -> None:
    """Refuses `total` spans if most lie far past their video's end. `subject` starts the message.

    Real sets have a few such spans, and some give a huge end to mean "until the video ends". Times
    in another unit differ from both: most ends are far out, and so are starts.
    """
    far = [span for span in overrunning if span.end > 2 * span.duration + 1]
    outside = [span for span in far if span.start > span.duration]
    if 2 * len(far) <= total or not outside:
        return
    cause = "look like milliseconds"
    if max(span.end / span.duration for span in far) <= _HIGHEST_FRAME_RATE:
        cause = "look like frame numbers or milliseconds, unless the durations are wrong"
    name, video, _, end, duration = outside[0]
    raise InputError(
        f"{subject}: {len(far):,} of {total:,} times lie far past the end of their video. "
        f"For one, {name} reaches {end:.10g} s, but {video} lasts {duration:g} s. They {cause}. "
        "Write them in seconds."
    )


def check_duration(seconds: float, video: object) -> None:
    """Refuses a duration over the limit, and says so if it would pass as milliseconds."""
    try:
        check_seconds(seconds, video)
    except InputError as error:
        if seconds > 1000 * VIDEO_SECONDS:
            raise
        raise InputError(f"{error} If those are milliseconds or frames, write seconds.") from None


def check_not_span_lengths(sentences: Iterable[Sentence], path: object) -> None:
    """Refuses a file whose `duration` holds the length of each span, and not of its video."""
    # A span that starts at 0 may well be as long as its video, so only the others are checked.
    later = [(s, *s.spans[0]) for s in sentences if s.duration and s.spans and s.spans[0][0] > 0]
    equal = [
        (s, start, end)
        for s, start, end in later
        if abs(end - start - (s.duration or 0)) <= min(1, start / 2)  # it may have been rounded
    ]
    if 2 * len(equal) > len(later):
        first, start, end = equal[0]
        raise InputError(
            f"{path}: `duration` holds each span's length, as {first.duration:g} s does for qid "
            f"{first.qid}, from {start:g} to {end:g} s. It must be the whole video's. Correct it, "
            "rename it or remove it."
        )


def check_durations(sentences: Iterable[Sentence], path: object) -> None:
    """Refuses a duration over the limit, and two durations for one video."""
    durations: dict[str, float] = {}
    for video, duration in ((s.video, s.duration) for s in sentences if s.duration):
        if video not in durations:
            check_duration(duration, f"{path}: the video {video}")
        if abs(durations.setdefault(video, duration) - duration) > 1:
            raise InputError(
                f"{path} gives the video {video} two durations, {durations[video]:g} and "
                f"{duration:g} s. A duration is the whole video's, not a span's."
            )
