"""The plain-text forms of sentences: Charades-STA's, and TACoS's original one."""

import re
from collections.abc import Iterator
from pathlib import Path

from input_pipeline.annotations.records import Sentence
from input_pipeline.annotations.source import Source
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import numbered_lines

TACOS_FPS = 29.4
_NUMBER = r"(-?\d{1,9}(?:\.\d*)?)"
_CHARADES_LINE = re.compile(rf"(\S+)\s+{_NUMBER}\s+{_NUMBER}\s*##(.*)")
_TACOS_LINE = re.compile(r"(\S+\.avi)_(\d{1,9})_(\d{1,9}):(.*)")


def is_charades(source: Source) -> bool:
    return bool(_CHARADES_LINE.match(source.text.lstrip()))


def is_tacos(source: Source) -> bool:
    return bool(_TACOS_LINE.match(source.text.lstrip()))


def charades_duration_files(path: Path) -> list[Path]:
    """Charades' own tables beside the annotations, which have no durations themselves."""
    return sorted(path.parent.glob("Charades_v1_*.csv"))


def charades_sentences(source: Source) -> Iterator[tuple[str, Sentence]]:
    lines = _matches(source, _CHARADES_LINE, "VIDEO START END##sentence")
    for qid, (place, (video, start, end, text)) in enumerate(lines):
        yield place, Sentence(qid, video, text.strip(), ((float(start), float(end)),), None)


def tacos_sentences(source: Source) -> Iterator[tuple[str, Sentence]]:
    qid = 0
    form = "VIDEO.avi_START_END:sentence#sentence"
    for place, (video, start, end, texts) in _matches(source, _TACOS_LINE, form):
        span = (int(start) / TACOS_FPS, int(end) / TACOS_FPS)
        for text in filter(None, map(str.strip, texts.split("#"))):
            yield place, Sentence(qid, video, text, (span,), None)
            qid += 1


def _matches(
    source: Source, pattern: re.Pattern[str], form: str
) -> Iterator[tuple[str, tuple[str, ...]]]:
    for number, line in numbered_lines(source.text):
        if not (match := pattern.fullmatch(line)):
            raise InputError(
                f"{source.path}, line {number}: expected `{form}`, found `{line[:80]}`."
            )
        yield f"line {number}", match.groups()
