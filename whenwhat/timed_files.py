"""Writing records that have times as CSV, JSON Lines or WebVTT, by the file's ending."""

import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.text.subtitles import NOT_SPEECH, Cue, webvtt
from whenwhat.outputs import write_result
from whenwhat_core.errors import InputError
from whenwhat_core.io.csv_text import BYTE_ORDER_MARK, csv_line
from whenwhat_core.io.printable import printable

Cell = str | float | None


class Cut(NamedTuple):
    """A moment in an edit or a clip."""

    path: Path
    start: float  # seconds
    end: float
    sentence: str
    handles: float = 0.0  # seconds more on both sides, as far as the video has them

    @property
    def with_handles(self) -> tuple[float, float]:
        return max(self.start - self.handles, 0.0), self.end + self.handles


class TimedRecord(NamedTuple):
    """A sheet and JSON Lines get the cells. A subtitle track shows the text from start to end."""

    cells: Sequence[Cell]
    start: float  # seconds
    end: float
    text: str  # may have several lines


def clock_time(seconds: float, decimals: int = 0) -> str:
    """3725.26 -> "1:02:05", or with one decimal "1:02:05.3"."""
    # A player shows the second that has begun, so only decimals are rounded.
    ticks = round(seconds * 10**decimals) if decimals else int(seconds)
    whole, fraction = divmod(max(ticks, 0), 10**decimals)
    text = f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{text}.{fraction:0{decimals}}" if decimals else text


def short_time(seconds: float) -> str:
    """As a player shows it: 65 -> "1:05"."""
    text = clock_time(seconds)
    return text.removeprefix("0:").removeprefix("0") if text.startswith("0:") else text


def _sheet(columns: Sequence[str], records: Iterable[TimedRecord]) -> Iterator[str]:
    yield BYTE_ORDER_MARK
    yield from map(csv_line, itertools.chain([columns], (record.cells for record in records)))


def _json_lines(columns: Sequence[str], records: Iterable[TimedRecord]) -> Iterator[str]:
    for record in records:
        line = json.dumps(dict(zip(columns, record.cells, strict=True)), ensure_ascii=False)
        yield printable(line) + "\n"


def _track(columns: Sequence[str], records: Iterable[TimedRecord]) -> Iterator[str]:
    return webvtt((Cue(*record[1:]) for record in records), NOT_SPEECH)


_FORMS = {".csv": _sheet, ".jsonl": _json_lines, ".vtt": _track}


def check_timed_name(path: Path, others: Sequence[str] = ()) -> None:
    """`others` are the endings that the command takes besides, for the message."""
    if path.suffix.lower() not in _FORMS:
        *endings, last = *_FORMS, *others
        raise InputError(f"{path} should end in {', '.join(endings)} or {last}.")


def is_track(path: Path) -> bool:
    return path.suffix.lower() == ".vtt"


def write_timed(path: Path, columns: Sequence[str], records: Iterable[TimedRecord]) -> None:
    """Takes the records one at a time. The file is replaced only once the last has come."""
    check_timed_name(path)
    with tempfile.TemporaryFile() as spool:
        for text in _FORMS[path.suffix.lower()](columns, records):
            spool.write(text.encode(errors="backslashreplace"))  # a file's name may not be UTF-8
        spool.seek(0)
        write_result(path, spool)
