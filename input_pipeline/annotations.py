"""Readers for the files that say when a sentence happens. The form is told from the content."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from input_pipeline.video_ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.files import numbered_lines, parse_json, read_text

# The bounds also keep out NaN and infinity.
Seconds = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
Duration = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Span = tuple[Seconds, Seconds]

TACOS_FPS = 29.4
_NUMBER = r"(-?\d+(?:\.\d*)?)"
_CHARADES_LINE = re.compile(rf"(\S+)\s+{_NUMBER}\s+{_NUMBER}\s*##(.*)")
_TACOS_LINE = re.compile(r"(\S+\.avi)_(\d+)_(\d+):(.*)")


class Sentence(msgspec.Struct, frozen=True):
    qid: int | str
    video: str
    text: str
    spans: tuple[Span, ...]  # where it is true, in seconds; none if it is unlabelled
    duration: float | None  # of the video, if known


class _Line(msgspec.Struct):
    """A sentence in the Moment-DETR form."""

    vid: str | int
    query: str
    qid: int | str | None = None
    duration: Duration | None = None
    relevant_windows: tuple[Span, ...] | None = None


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
    lines = numbered_lines(text)
    if not lines:
        raise InputError(f"{path} is empty.")
    first = lines[0][1]
    if first.startswith("{") and re.search(r'"(vid|query)"\s*:\s*[^\s{]', first):
        sentences = list(_moment_detr(path, lines))
    elif first.startswith("{"):
        sentences = list(_keyed_by_video(path, text))
    elif _TACOS_LINE.match(first):
        sentences = list(_tacos_original(path, lines))
    elif "##" in first:
        sentences = list(_charades(path, lines))
        duration_files = duration_files or sorted(path.parent.glob("Charades_v1_*.csv"))
    else:
        raise InputError(
            f"{path}, line {lines[0][0]}: not a known form of annotations. Write one JSON object a "
            'line, such as {"vid": "a", "query": "a door opens", "relevant_windows": [[2, 7.5]]}.'
        )
    if not sentences:
        raise InputError(f"{path} holds no sentences.")
    return with_durations(sentences, read_durations(duration_files))


def with_durations(sentences: list[Sentence], durations: Mapping[str, float]) -> list[Sentence]:
    """Fills in the durations that are missing, and clamps true spans to their video."""
    ids = VideoIds(durations)
    own = {sentence.video: sentence.duration for sentence in sentences if sentence.duration}
    result = []
    for sentence in sentences:
        duration = sentence.duration or own.get(sentence.video)
        if duration is None and (name := ids.find(sentence.video)):
            duration = durations[name]
        last = duration or float("inf")
        spans = tuple((max(start, 0.0), min(end, last)) for start, end in sentence.spans)
        result.append(Sentence(sentence.qid, sentence.video, sentence.text, spans, duration))
    return result


def read_durations(paths: Sequence[Path]) -> dict[str, float]:
    """From the CSV files of Charades or Kinetics-GEBC, or from annotations that have durations."""
    durations: dict[str, float] = {}
    for path in paths:
        if path.suffix.lower() != ".csv":
            durations |= {s.video: s.duration for s in read_sentences(path) if s.duration}
            continue
        rows = csv.DictReader(io.StringIO(read_text(path)), restval="")
        headers = (("id", "length"), ("filename", "video-duration"), ("video", "duration"))
        columns = [pair for pair in headers if set(pair) <= set(rows.fieldnames or ())]
        if not columns:
            raise InputError(f"{path}: a file of durations needs the columns video and duration.")
        video, seconds = columns[0]
        for row in rows:
            durations[row[video]] = parse_json(
                row[seconds], Duration, f"{path}, line {rows.line_num}"
            )
    return durations


def _moment_detr(path: Path, lines: list[tuple[int, str]]) -> Iterator[Sentence]:
    seen: dict[str, int] = {}
    for index, (number, line) in enumerate(lines):
        row = parse_json(line, _Line, f"{path}, line {number}")
        qid = index if row.qid is None else row.qid
        if seen.setdefault(str(qid), number) != number:
            raise InputError(f"{path}, line {number}: qid {qid} is also on line {seen[str(qid)]}.")
        spans = row.relevant_windows or ()
        yield Sentence(qid, str(row.vid), row.query.strip(), spans, row.duration)


def _keyed_by_video(path: Path, text: str) -> Iterator[Sentence]:
    qid = 0
    for name, raw in parse_json(text, dict[str, msgspec.Raw], path).items():
        video = parse_json(raw, _Video, f"{path}, video {name}")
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
