"""Readers for the files that say what changed at an event boundary (Kinetics-GEBC's forms)."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from input_pipeline import audit
from input_pipeline.annotations.sentences import (
    Duration,
    Seconds,
    Span,
    check_clock,
    duration_in,
    is_json,
    read_durations,
)
from input_pipeline.annotations.sheets import DURATION_NAMES, EXCEL_CLOCK, VIDEO_NAMES, Table
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked, one_json_value, read_json, read_text
from whenwhat_core.io.limits import check_seconds, check_sentence

FIELDS = ("subject", "status_before", "status_after")
COLUMNS = {
    "video": VIDEO_NAMES,
    "time": ("time", "timestamp", "at"),
    "subject": ("subject",),
    "before": ("before", "status before"),
    "after": ("after", "status after"),
    "label": ("label", "type"),
    "duration": DURATION_NAMES,
    "id": ("boundary id",),
}
_PER_FIELD_NAME = re.compile(r"(.*)(?:subject|before|after)(.*)")


class Boundary(msgspec.Struct, frozen=True):
    id: str
    video: str
    time: float  # seconds, as are the previous and the next boundary
    previous: float
    next: float
    label: str | None
    captions: tuple[str, str, str] | None  # by `FIELDS`
    duration: float | None  # of the video, if known
    whole_minutes: bool = False  # its file's times all end in :00; see `EXCEL_CLOCK`


class _Record(msgspec.Struct):
    """A boundary in the challenge's and GEB+'s files."""

    timestamp: Seconds
    boundary_id: str | int | None = None
    prev_timestamp: Seconds = 0.0
    next_timestamp: Seconds | None = None
    label: str | None = None
    subject: str | None = None
    status_before: str | None = None
    status_after: str | None = None
    duration: Duration | None = None


class _Field(msgspec.Struct):
    """One field's captions for a video, in the per-field files."""

    timestamps: list[Span]
    sentences: list[str]
    duration: Duration | None = None


def read_boundaries(path: Path, duration_files: Sequence[Path] = ()) -> list[Boundary]:
    """Every boundary of the file, in order. Any of three per-field files stands for all three."""
    text, durations = read_text(path), read_durations(duration_files)
    videos = checked(one_json_value(text, path), dict[str, Any], path) if is_json(text) else None
    if videos is None:
        boundaries = list(_spreadsheet(path, text, durations))
    elif isinstance(next(iter(videos.values()), []), list):
        boundaries = list(_challenge(path, videos, durations))
    else:
        boundaries = list(_per_field(path))
    if not boundaries:
        raise InputError(f"{path} holds no boundaries.")
    name, count = Counter(boundary.id for boundary in boundaries).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has the boundary {name} {count} times.")
    for boundary in boundaries:
        check_seconds(boundary.duration or 0, f"{path}: the video {boundary.video}")
        for caption in (*(boundary.captions or ()), boundary.label or ""):
            check_sentence(caption, f"{path}: a caption of {boundary.id}")
    if any(boundary.captions for boundary in boundaries):
        with audit.about(path.name):
            audit.note(
                "boundaries with no captions, which are neither trained on nor scored",
                (boundary.id for boundary in boundaries if not boundary.captions),
            )
    return boundaries


def _spreadsheet(path: Path, text: str, durations: dict[str, float]) -> Iterator[Boundary]:
    """A row for each boundary. The previous and the next one are its neighbours in time."""
    table = Table(path, text, COLUMNS, required=("video", "time"), times=("time", "duration"))
    if not table.columns:
        raise InputError(
            f"{path}, line 1: not a known form of boundaries. A table needs a header with the "
            "columns video, time, subject, before and after."
        )
    check_clock(path, table, "time")
    ids, whole_minutes = VideoIds(durations), table.whole_minutes("time")
    times: dict[str, list[float]] = {}
    own: dict[str, float | None] = {}
    for row in table.rows:
        video, _ = table.text(row, "video"), table.text(row, "time")
        times.setdefault(video, []).append(table.seconds(row, "time") or 0.0)
        own[video] = duration_in(table, row) or own.get(video)
    counts: Counter[str] = Counter()
    for row in table.rows:
        video = row.cells["video"]
        time = times[video][counts[video]]
        duration = own[video] or durations.get(ids.find(video) or "")
        if not 0 <= time <= (duration or 1e9) + 1:
            cause = EXCEL_CLOCK if whole_minutes else ""
            raise InputError(f"{table.place(row)}: {time:g} s is outside the video. {cause}")
        subject, before, after = texts = [row.cells.get(n) for n in ("subject", "before", "after")]
        if any(texts) and not (subject and before and after):
            raise InputError(f"{table.place(row)}: give subject, before and after, or none.")
        yield Boundary(
            row.cells.get("id") or f"{video}_{counts[video]}",
            video,
            time,
            max((other for other in times[video] if other < time), default=0.0),
            min((t for t in times[video] if t > time), default=max(duration or 1e9, time)),
            row.cells.get("label") or None,
            (subject, before, after) if subject and before and after else None,
            duration,
            whole_minutes,
        )
        counts[video] += 1


def _challenge(
    path: Path, videos: dict[str, Any], durations: dict[str, float]
) -> Iterator[Boundary]:
    ids = VideoIds(durations)
    for video, value in videos.items():
        records = checked(value, list[_Record], f"{path}, video {video}")
        # The last boundary's `next_timestamp` is the video's last frame.
        last = max(records, key=lambda record: record.timestamp, default=_Record(0))
        duration = last.duration or durations.get(ids.find(video) or "") or last.next_timestamp
        for index, record in enumerate(records):
            name = f"{video}_{index}" if record.boundary_id is None else str(record.boundary_id)
            texts = [getattr(record, field) for field in FIELDS]
            if any(texts) and None in texts:
                raise InputError(
                    f"{path}, boundary {name}: `{FIELDS[texts.index(None)]}` is missing."
                )
            following = record.next_timestamp or max(duration or 1e9, record.timestamp)
            if not 0 <= record.prev_timestamp <= record.timestamp <= following:
                raise InputError(
                    f"{path}, boundary {name}: its times must be in order, from 0: prev_timestamp, "
                    "timestamp, next_timestamp."
                )
            yield Boundary(
                name,
                video,
                record.timestamp,
                record.prev_timestamp,
                following,
                (record.label or "").strip() or None,
                (texts[0], texts[1], texts[2]) if any(texts) else None,
                duration,
            )


def _per_field(path: Path) -> Iterator[Boundary]:
    name = _PER_FIELD_NAME.fullmatch(path.name)
    if not name:
        raise InputError(
            f"{path} should map each video to a list of boundaries. If it is one of three files, "
            "one for each field, their names must differ only in `subject`, `before` and `after`."
        )
    paths = [path.with_name(name[1] + field + name[2]) for field in ("subject", "before", "after")]
    files = [read_json(each, dict[str, _Field]) for each in paths]
    for key in files[0] | files[1] | files[2]:
        fields = [file.get(key, _Field([], [])) for file in files]
        if len({len(rows) for f in fields for rows in (f.sentences, f.timestamps)}) > 1:
            raise InputError(f"{path}, video {key}: the three files have different boundaries.")
        subject, before, after = fields
        video = key.removeprefix("v_")
        for i, ((previous, time), (start, following)) in enumerate(
            zip(before.timestamps, after.timestamps, strict=True)
        ):
            if abs(start - time) > 1e-3:
                raise InputError(
                    f"{path}, video {key}: `before` {i} does not end where `after` starts."
                )
            texts = subject.sentences[i], before.sentences[i], after.sentences[i]
            yield Boundary(
                f"{video}_{i}", video, time, previous, following, None, texts, subject.duration
            )
