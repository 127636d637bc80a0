"""The headings that a sheet's columns may have, and the units that follow them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


def _time_names(*words: str) -> tuple[str, ...]:
    patterns = ("{}", "{} time", "{}time", "time {}", "{} timestamp", "timestamp {}", "{} point")
    return tuple(pattern.format(word) for word in words for pattern in patterns)


# Each column's headings, best first.
VIDEO = (
    *("video", "vid", "video id", "video name", "filename", "file name", "file", "id"),
    *("video file", "video path", "file path", "path"),
)
SENTENCE = ("sentence", "query", "description", "caption", "text", "narration", "annotation")
START = ("start", "start time", "begin", "from", *_time_names("start", "begin", "in"))
END = ("end", "end time", "stop", "to", *_time_names("end", "stop", "finish", "out"))
DURATION = ("duration", "video duration", "video length", "length")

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
        """As `video-frames` is, which counts frames and does not name the video."""
        return bool(re.fullmatch(_BARE_UNIT, self.unit))


def parse_heading(cell: str) -> Heading:
    """`Start_Time (s)` -> ("start time", "s")"""
    words = re.sub(r"[_\-#*\ufeff]|(?<=[a-z])(?=[A-Z])", " ", cell).lower().split()
    name = " ".join(words).rstrip(":")
    match = _UNIT.fullmatch(name)
    if not match or not match[1]:
        return Heading(name, "")
    if match[1] == "duration" and match[3] in _ELAN_UNITS:  # ELAN's is never the video's
        return Heading("span duration", match[3])
    return Heading(match[1], match[2] or match[3] or "")


def find_columns(
    header: Sequence[str], columns: Mapping[str, Sequence[str]], times: Sequence[str]
) -> dict[str, int]:
    """The index of each column that the header has.

    A heading whose unit does not suit the column is taken only if there is no other.
    """
    headings = [parse_heading(cell) for cell in header]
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
