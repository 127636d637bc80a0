"""Reading the files that say when a sentence happens. The form is told from the content.

Sheets and the plain text of Charades-STA and TACoS are read here, and JSON in `sentence_json`.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from input_pipeline import audit
from input_pipeline.annotations.records import Sentence, other_spellings
from input_pipeline.annotations.sentence_json import json_sentences
from input_pipeline.annotations.sheets import (
    DURATION_HEADINGS,
    END_HEADINGS,
    SENTENCE_HEADINGS,
    START_HEADINGS,
    VIDEO_HEADINGS,
    Layout,
    Table,
    duration_in,
)
from input_pipeline.annotations.source import Source, read_source
from input_pipeline.annotations.times import (
    EXCEL_CLOCK,
    Timed,
    check_durations,
    check_in_seconds,
    check_not_span_lengths,
    looks_like_span,
    rough_time,
)
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import numbered_lines
from whenwhat_core.io.limits import check_sentence

TACOS_FPS = 29.4
_NUMBER = r"(-?\d{1,9}(?:\.\d*)?)"
_CHARADES_LINE = re.compile(rf"(\S+)\s+{_NUMBER}\s+{_NUMBER}\s*##(.*)")
_TACOS_LINE = re.compile(r"(\S+\.avi)_(\d{1,9})_(\d{1,9}):(.*)")

SENTENCES = Layout(
    {
        "video": VIDEO_HEADINGS,
        "sentence": SENTENCE_HEADINGS,
        "start": START_HEADINGS,
        "end": END_HEADINGS,
        "duration": DURATION_HEADINGS,
        "qid": ("qid",),
    },
    required=("video", "sentence"),
    times=("start", "end", "duration"),
    subject="annotations",
    usual_header="video, start, end and sentence",
)
_DURATIONS = Layout(
    {"video": VIDEO_HEADINGS, "duration": DURATION_HEADINGS},
    required=("video", "duration"),
    times=("duration",),
    subject="durations",
    usual_header="video and duration",
)


def read_sentences(path: Path, duration_files: Sequence[Path] = ()) -> list[Sentence]:
    """Every sentence of the file, in order, with true spans clamped to the video."""
    source = read_source(path)
    if not duration_files and _starts_with(source, _CHARADES_LINE):
        duration_files = charades_duration_files(path)
    with audit.about(path.name):
        sentences = with_durations(_parse(source), read_durations(duration_files), subject=path)
        spans = [(s.qid, start, end) for s in sentences for start, end in s.spans]
        audit.note(
            "reversed or empty spans, which nothing can hit",
            (f"qid {qid}" for qid, start, end in spans if end <= start),
        )
        if spans:
            audit.note(
                "sentences with no span, which are neither trained on nor scored",
                (f"qid {s.qid}" for s in sentences if not s.spans),
            )
    return sentences


def read_durations(paths: Sequence[Path]) -> dict[str, float]:
    """From tables such as those of Charades and Kinetics-GEBC, or from annotations."""
    durations: dict[str, float] = {}
    for source in map(read_source, paths):
        if source.is_json:
            with audit.collect(quietly=True):  # only its durations matter
                durations |= {s.video: s.duration for s in _parse(source) if s.duration}
        else:
            durations |= _sheet_durations(source)
    return durations


def with_durations(
    sentences: list[Sentence],
    durations: Mapping[str, float],
    *,
    subject: object = "The annotations",
) -> list[Sentence]:
    """Fills in the durations that are missing, and clamps true spans to their video.

    Times that fit the durations so badly that they cannot be seconds are refused, with a message
    that starts with `subject`.
    """
    ids = VideoIds(durations)
    own = {sentence.video: sentence.duration for sentence in sentences if sentence.duration}
    result, overrunning, timed = [], [], 0
    for sentence in sentences:
        duration = sentence.duration or own.get(sentence.video)
        if duration is None and (video := ids.find(sentence.video)):
            duration = durations[video]
        last = duration or math.inf
        timed += bool(duration and sentence.spans)
        if any(start < 0 or end > last for start, end in sentence.spans):
            name, latest = f"qid {sentence.qid}", max(sentence.spans, key=lambda span: span[1])
            if sentence.whole_minutes and latest[1] >= last + 60:
                raise InputError(
                    f"{subject}: {name} ends at {latest[1]:g} s, but {sentence.video} lasts only "
                    f"{last:g} s. {EXCEL_CLOCK}"
                )
            overrunning.append(Timed(name, sentence.video, *latest, last))
            spans = tuple((max(start, 0.0), min(end, last)) for start, end in sentence.spans)
            sentence = replace(sentence, spans=spans)
        result.append(replace(sentence, duration=duration))
    check_in_seconds(overrunning, timed, subject)
    audit.note("spans that overrun their video, clamped to it", (each.name for each in overrunning))
    return result


def _parse(source: Source) -> list[Sentence]:
    """The sentences as the file gives them, with one name for each video."""
    path, placed = source.path, list(_placed_sentences(source))
    if not (sentences := [sentence for _, sentence in placed]):
        raise InputError(f"{path} holds no sentences.")
    longest = max(sentences, key=lambda sentence: len(sentence.text))
    check_sentence(longest.text, f"{path}: the sentence of qid {longest.qid}")
    places: dict[str, str] = {}
    for place, sentence in placed:
        if (qid := str(sentence.qid)) in places:
            raise InputError(f"{path}, {place}: qid {qid} is also on {places[qid]}.")
        places[qid] = place
    if names := other_spellings(sentence.video for sentence in sentences):
        sentences = [replace(s, video=names.get(s.video, s.video)) for s in sentences]
    check_durations(sentences, path)
    return sentences


def _placed_sentences(source: Source) -> Iterable[tuple[str, Sentence]]:
    """Each sentence with its place in the file, by the reader for the file's form."""
    if source.is_json:
        return json_sentences(source)
    if _starts_with(source, _TACOS_LINE):
        return _tacos_sentences(source)
    if _starts_with(source, _CHARADES_LINE):
        return _charades_sentences(source)
    return sheet_sentences(source)


def sheet_sentences(source: Source) -> list[tuple[str, Sentence]]:
    table = Table(source, SENTENCES)
    if table.columns.keys() & {"start", "end"}:
        table.require("start", "end")
    else:
        _check_unlabelled(table)
    table.check_clock()
    whole_minutes = table.whole_minutes("start", "end")
    placed = []
    qids = _fill_qids([row.cells.get("qid", "") for row in table.rows])
    for qid, row in zip(qids, table.rows, strict=True):
        video, text = table.text(row, "video"), table.text(row, "sentence")
        start, end = table.seconds(row, "start"), table.seconds(row, "end")
        if (start is None) != (end is None):
            raise InputError(f"{table.place(row)}: give both start and end, or neither.")
        spans = () if start is None or end is None else ((start, end),)
        sentence = Sentence(qid, video, text, spans, duration_in(table, row), (), whole_minutes)
        placed.append((f"line {row.line}", sentence))
    check_not_span_lengths((sentence for _, sentence in placed), source.path)
    return placed


def _fill_qids(given: Sequence[str]) -> list[int | str]:
    """A row with no qid gets its place in the sheet or, if that is taken, the next free number."""
    taken, qids = set(given), list[int | str](given)
    number = -1
    for place in (place for place, qid in enumerate(given) if not qid):
        number = next(n for n in itertools.count(max(place, number + 1)) if str(n) not in taken)
        qids[place] = number
    return qids


def _sheet_durations(source: Source) -> dict[str, float]:
    table = Table(source, _DURATIONS)
    table.check_clock()
    durations = ((row, duration_in(table, row)) for row in table.rows)
    return {table.text(row, "video"): duration for row, duration in durations if duration}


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


def _starts_with(source: Source, line: re.Pattern[str]) -> bool:
    return bool(line.match(source.text.lstrip()))


def charades_duration_files(path: Path) -> list[Path]:
    """Charades' own tables beside the annotations, which have no durations themselves."""
    return sorted(path.parent.glob("Charades_v1_*.csv"))


def _charades_sentences(source: Source) -> Iterator[tuple[str, Sentence]]:
    lines = _matches(source, _CHARADES_LINE, "VIDEO START END##sentence")
    for qid, (place, (video, start, end, text)) in enumerate(lines):
        yield place, Sentence(qid, video, text.strip(), ((float(start), float(end)),), None)


def _tacos_sentences(source: Source) -> Iterator[tuple[str, Sentence]]:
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
