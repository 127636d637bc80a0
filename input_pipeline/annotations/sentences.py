"""Readers for the files that say when a sentence happens. The form is told from the content."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from input_pipeline import audit
from input_pipeline.annotations.sheets import DURATION_NAMES, EXCEL_CLOCK, VIDEO_NAMES, Row, Table
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked, json_records, numbered_lines, read_text
from whenwhat_core.io.limits import VIDEO_SECONDS, check_seconds, check_sentence

# The bounds also keep out NaN and infinity.
Seconds = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
Duration = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Span = tuple[Seconds, Seconds]
Clip = Annotated[int, msgspec.Meta(ge=0, le=VIDEO_SECONDS)]

COLUMNS = {
    "video": VIDEO_NAMES,
    "sentence": ("sentence", "query", "description", "caption", "text"),
    "start": ("start", "start time", "begin", "from"),
    "end": ("end", "end time", "stop", "to"),
    "duration": DURATION_NAMES,
    "qid": ("qid",),
}
TACOS_FPS = 29.4
_NUMBER = r"(-?\d{1,9}(?:\.\d*)?)"
_CHARADES_LINE = re.compile(rf"(\S+)\s+{_NUMBER}\s+{_NUMBER}\s*##(.*)")
_TACOS_LINE = re.compile(r"(\S+\.avi)_(\d{1,9})_(\d{1,9}):(.*)")


class Sentence(msgspec.Struct, frozen=True):
    qid: int | str
    video: str
    text: str
    spans: tuple[Span, ...]  # where it is true, in seconds; none if it is unlabelled
    duration: float | None  # of the video, if known
    # QVHighlights' two-second clips that are relevant, each with every annotator's rating.
    ratings: tuple[tuple[int, tuple[int, ...]], ...] = ()
    whole_minutes: bool = False  # its file's times all end in :00; see `EXCEL_CLOCK`


class _Line(msgspec.Struct):
    """A sentence in the Moment-DETR form."""

    vid: str | int
    query: str
    qid: int | str | None = None
    duration: Duration | None = None
    relevant_windows: tuple[Span, ...] | None = None
    relevant_clip_ids: tuple[Clip, ...] | None = None
    saliency_scores: tuple[tuple[int, ...], ...] | None = None


class _Video(msgspec.Struct):
    """A video's sentences in the form of ActivityNet Captions or, with `fps`, of TACoS."""

    sentences: list[str]
    timestamps: list[Span] | None = None
    duration: Duration | None = None
    video_duration: Duration | None = None
    fps: Duration | None = None
    num_frames: Duration | None = None


def read_sentences(path: Path, duration_files: Sequence[Path] = ()) -> list[Sentence]:
    """Every sentence of the file, in order, with true spans clamped to the video."""
    text = read_text(path)
    if not duration_files and _CHARADES_LINE.match(text.lstrip()):
        duration_files = sorted(path.parent.glob("Charades_v1_*.csv"))
    sentences = _parse(path, text)
    with audit.about(path.name):
        sentences = with_durations(sentences, read_durations(duration_files))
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


def _parse(path: Path, text: str) -> list[Sentence]:
    lines = numbered_lines(text)
    if not lines:
        raise InputError(f"{path} is empty.")
    first = lines[0][1]
    if is_json(text):
        rows = json_records(text, path)
        videos = rows[0][1] if len(rows) == 1 else None
        if isinstance(videos, dict) and all(isinstance(each, dict) for each in videos.values()):
            sentences = list(_keyed_by_video(path, videos))
        else:
            sentences = _with_own_qids(path, list(_moment_detr(path, rows)))
    elif _TACOS_LINE.match(first):
        sentences = list(_tacos_original(path, lines))
    elif _CHARADES_LINE.match(first):
        sentences = list(_charades(path, lines))
    else:
        sentences = _with_own_qids(path, list(_spreadsheet(path, text)))
    if not sentences:
        raise InputError(f"{path} holds no sentences.")
    durations: dict[str, float] = {}
    for s in sentences:
        check_sentence(s.text, f"{path}: the sentence of qid {s.qid}")
        if s.duration:
            check_seconds(s.duration, f"{path}: the video {s.video}")
            if abs(durations.setdefault(s.video, s.duration) - s.duration) > 1:
                raise InputError(
                    f"{path} gives the video {s.video} two durations, {durations[s.video]:g} and "
                    f"{s.duration:g} s. A duration is the whole video's, not a span's."
                )
    return sentences


def is_json(text: str) -> bool:
    """Also below a comment or a code fence, so that the error is about that line."""
    return bool(re.match(r"\s*((#|//|```).*\n\s*)?(\{|\[\s*[{\]])", text))


def with_durations(sentences: list[Sentence], durations: Mapping[str, float]) -> list[Sentence]:
    """Fills in the durations that are missing, and clamps true spans to their video."""
    ids = VideoIds(durations)
    own = {sentence.video: sentence.duration for sentence in sentences if sentence.duration}
    result, clamped = [], []
    for sentence in sentences:
        duration = sentence.duration or own.get(sentence.video)
        if duration is None and (name := ids.find(sentence.video)):
            duration = durations[name]
        last = duration or float("inf")
        if sentence.whole_minutes and any(end >= last + 60 for _, end in sentence.spans):
            raise InputError(
                f"qid {sentence.qid} ends at {sentence.spans[0][1]:g} s, but {sentence.video} "
                f"lasts only {last:g} s. {EXCEL_CLOCK}"
            )
        spans = tuple((max(start, 0.0), min(end, last)) for start, end in sentence.spans)
        if spans != sentence.spans:
            clamped.append(f"qid {sentence.qid}")
        result.append(replace(sentence, spans=spans, duration=duration))
    audit.note("spans that overrun their video, clamped to it", clamped)
    return result


def read_durations(paths: Sequence[Path]) -> dict[str, float]:
    """From tables such as those of Charades and Kinetics-GEBC, or from annotations."""
    durations: dict[str, float] = {}
    for path in paths:
        text = read_text(path)
        if is_json(text):
            durations |= {s.video: s.duration for s in _parse(path, text) if s.duration}
            continue
        names = ("video", "duration")
        columns = {name: COLUMNS[name] for name in names}
        table = Table(path, text, columns, required=names, times=["duration"])
        if not table.columns:
            raise InputError(f"{path}: a file of durations needs the columns video and duration.")
        check_clock(path, table)
        for row in table.rows:
            if duration := duration_in(table, row):
                durations[table.text(row, "video")] = duration
    return durations


def duration_in(table: Table, row: Row) -> float | None:
    if (duration := table.seconds(row, "duration")) is None:
        return None
    if duration <= 0:
        raise InputError(f"{table.place(row)}: the duration must be above 0.")
    check_seconds(duration, f"{table.place(row)}: the video")
    return duration


def check_clock(path: Path, table: Table, *times: str) -> None:
    """Where durations were turned into hours too, nothing else would give the mistake away."""
    if table.whole_minutes("duration") and table.whole_minutes("duration", *times):
        raise InputError(f"{path}: every time ends in :00. {EXCEL_CLOCK}")


def _spreadsheet(path: Path, text: str) -> Iterator[tuple[str, Sentence]]:
    times = ("start", "end", "duration")
    table = Table(path, text, COLUMNS, required=("video", "sentence"), times=times)
    if not table.columns:
        raise InputError(
            f"{path}, line 1: not a known form of annotations. A table needs a header with the "
            "columns video, start, end and sentence."
        )
    if ("start" in table.columns) != ("end" in table.columns):
        raise InputError(f"{path}: the header needs both start and end, or neither.")
    check_clock(path, table, "start", "end")
    whole_minutes = table.whole_minutes("start", "end")
    for index, row in enumerate(table.rows):
        video, sentence = table.text(row, "video"), table.text(row, "sentence")
        start, end = table.seconds(row, "start"), table.seconds(row, "end")
        if (start is None) != (end is None):
            raise InputError(f"{table.place(row)}: give both start and end, or neither.")
        spans = () if start is None or end is None else ((start, end),)
        qid = row.cells.get("qid") or index
        yield (
            f"line {row.line}",
            Sentence(qid, video, sentence, spans, duration_in(table, row), (), whole_minutes),
        )


def _moment_detr(path: Path, rows: list[tuple[str, Any]]) -> Iterator[tuple[str, Sentence]]:
    for index, (place, value) in enumerate(rows):
        row = checked(value, _Line, f"{path}, {place}")
        qid, spans = index if row.qid is None else row.qid, row.relevant_windows or ()
        clips, scores = row.relevant_clip_ids or (), row.saliency_scores or ()
        if scores and (len(clips) != len(scores) or {*map(len, scores)} != {len(scores[0]) or 1}):
            raise InputError(f"{path}, {place}: each relevant clip needs each annotator's rating.")
        ratings = tuple(zip(clips, scores, strict=False))
        yield place, Sentence(qid, str(row.vid), row.query.strip(), spans, row.duration, ratings)


def _with_own_qids(path: Path, placed: list[tuple[str, Sentence]]) -> list[Sentence]:
    seen: dict[str, str] = {}
    for place, sentence in placed:
        if (other := seen.setdefault(str(sentence.qid), place)) != place:
            raise InputError(f"{path}, {place}: qid {sentence.qid} is also on {other}.")
    return [sentence for _, sentence in placed]


def _keyed_by_video(path: Path, videos: dict[str, Any]) -> Iterator[Sentence]:
    qid = 0
    for name, value in videos.items():
        video = checked(value, _Video, f"{path}, video {name}")
        duration = video.duration or video.video_duration
        per_second = 1.0
        if duration is None and video.fps and video.num_frames:  # only TACoS counts in frames
            per_second, duration = video.fps, video.num_frames / video.fps
        if video.timestamps is not None and len(video.timestamps) != len(video.sentences):
            raise InputError(
                f"{path}, video {name}: {len(video.sentences)} sentences but "
                f"{len(video.timestamps)} timestamps."
            )
        for index, sentence in enumerate(video.sentences):
            times = video.timestamps[index : index + 1] if video.timestamps else []
            spans = tuple((start / per_second, end / per_second) for start, end in times)
            yield Sentence(qid, name, sentence.strip(), spans, duration)
            qid += 1


def _fields(
    path: Path, lines: list[tuple[int, str]], pattern: re.Pattern[str], form: str
) -> Iterator[tuple[str, ...]]:
    for number, line in lines:
        if not (match := pattern.fullmatch(line)):
            raise InputError(f"{path}, line {number}: expected `{form}`, found `{line[:80]}`.")
        yield match.groups()


def _charades(path: Path, lines: list[tuple[int, str]]) -> Iterator[Sentence]:
    rows = _fields(path, lines, _CHARADES_LINE, "VIDEO START END##sentence")
    for qid, (video, start, end, text) in enumerate(rows):
        yield Sentence(qid, video, text.strip(), ((float(start), float(end)),), None)


def _tacos_original(path: Path, lines: list[tuple[int, str]]) -> Iterator[Sentence]:
    qid = 0
    form = "VIDEO.avi_START_END:sentence#sentence"
    for video, start, end, texts in _fields(path, lines, _TACOS_LINE, form):
        span = (int(start) / TACOS_FPS, int(end) / TACOS_FPS)
        for text in filter(None, map(str.strip, texts.split("#"))):
            yield Sentence(qid, video, text, (span,), None)
            qid += 1
