"""Readers for the files that say what changed at an event boundary (Kinetics-GEBC's forms)."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from input_pipeline import audit
from input_pipeline.annotations.records import (
    FIELDS,
    Boundary,
    Duration,
    Seconds,
    Span,
    other_spellings,
)
from input_pipeline.annotations.sentences import read_durations
from input_pipeline.annotations.sheets import (
    DURATION_HEADINGS,
    VIDEO_HEADINGS,
    Layout,
    Table,
    duration_in,
)
from input_pipeline.annotations.source import Source, read_source
from input_pipeline.annotations.times import EXCEL_CLOCK, Timed, check_duration, check_in_seconds
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import checked, read_json
from whenwhat_core.io.limits import check_sentence

# Kinetics-GEBC writes these markers for a subject that is absent or present. People see the words.
MARKERS = {"/0": "(not in view)", "/1": "(in view)"}
_MARKER_OF = {words: marker for marker, words in MARKERS.items()}
CAPTION_COLUMNS = {
    "subject": ("subject",),
    "before": ("before", "status before"),
    "after": ("after", "status after"),
}
_LAYOUT = Layout(
    {
        "video": VIDEO_HEADINGS,
        "time": ("time", "timestamp", "at"),
        **CAPTION_COLUMNS,
        "label": ("label", "type"),
        "duration": DURATION_HEADINGS,
        "id": ("boundary id",),
    },
    required=("video", "time"),
    times=("time", "duration"),
    subject="boundaries",
    usual_header="video, time, subject, before and after",
)
_PER_FIELD_NAME = re.compile(r"(.*)(?:subject|before|after)(.*)")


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
    source, durations = read_source(path), read_durations(duration_files)
    videos = checked(source.json_value(), dict[str, Any], path) if source.is_json else None
    if videos is None:
        boundaries = _spreadsheet(source, durations)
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
        check_duration(boundary.duration or 0, f"{path}: the video {boundary.video}")
        for caption in (*(boundary.captions or ()), boundary.label or ""):
            check_sentence(caption, f"{path}: a caption of {boundary.id}")
    check_boundary_times(boundaries, [boundary.duration for boundary in boundaries], path)
    if any(boundary.captions for boundary in boundaries):
        with audit.about(path.name):
            audit.note(
                "boundaries with no captions, which are neither trained on nor scored",
                (boundary.id for boundary in boundaries if not boundary.captions),
            )
    return boundaries


def check_boundary_times(
    boundaries: Sequence[Boundary],
    durations: Sequence[float | None],
    subject: object = "The annotations",
) -> None:
    """Refuses times that cannot be seconds, given the duration of each boundary's video."""
    late = []
    for boundary, duration in zip(boundaries, durations, strict=True):
        if duration and boundary.time > duration + 1:
            name = f"the boundary {boundary.id}"
            if boundary.whole_minutes:
                raise InputError(f"{subject}: {name} lies past its video's end. {EXCEL_CLOCK}")
            late.append(Timed(name, boundary.video, boundary.time, boundary.time, duration))
    check_in_seconds(late, sum(map(bool, durations)), subject)


def per_field_files(path: Path) -> list[Path]:
    """The three files, one for each field, that go by such a name; none for another name."""
    name = _PER_FIELD_NAME.fullmatch(path.name)
    return [path.with_name(name[1] + field + name[2]) for field in CAPTION_COLUMNS] if name else []


def _spreadsheet(source: Source, durations: dict[str, float]) -> list[Boundary]:
    """A row for each boundary. The previous and the next one are its neighbours in time.

    A log of changes spells out the markers, and here they become markers again.
    """
    table = Table(source, _LAYOUT)
    _check_caption_columns(table)
    table.check_clock()
    ids, whole_minutes = VideoIds(durations), table.whole_minutes("time")
    spellings = other_spellings(table.text(row, "video") for row in table.rows)
    videos = [spellings.get(row.cells["video"], row.cells["video"]) for row in table.rows]
    times: dict[str, list[float]] = {}
    own: dict[str, float | None] = {}
    for video, row in zip(videos, table.rows, strict=True):
        table.text(row, "time")  # refuses an empty cell
        times.setdefault(video, []).append(table.seconds(row, "time") or 0.0)
        own[video] = duration_in(table, row) or own.get(video)
    in_order = {video: sorted(set(each)) for video, each in times.items()}

    boundaries, counts = [], Counter[str]()
    for video, row in zip(videos, table.rows, strict=True):
        time, neighbours = times[video][counts[video]], in_order[video]
        duration = own[video] or durations.get(ids.find(video) or "")
        cells = (row.cells.get(name, "") for name in CAPTION_COLUMNS)
        subject, before, after = texts = [_MARKER_OF.get(cell, cell) for cell in cells]
        if any(texts) and not (subject and before and after):
            raise InputError(f"{table.place(row)}: give subject, before and after, or none.")
        index = bisect.bisect_left(neighbours, time)
        boundary = Boundary(
            row.cells.get("id") or f"{video}_{counts[video]}",
            video,
            time,
            neighbours[index - 1] if index else 0.0,
            neighbours[index + 1] if time < neighbours[-1] else max(duration or 1e9, time),
            row.cells.get("label") or None,
            (subject, before, after) if subject and before and after else None,
            duration,
            whole_minutes,
        )
        boundaries.append(boundary)
        counts[video] += 1

    for boundary, row in zip(boundaries, table.rows, strict=True):
        if not 0 <= boundary.time <= (boundary.duration or 1e9) + 1:
            # If the whole sheet is in another unit, that is the better message.
            check_boundary_times(boundaries, [each.duration for each in boundaries], source.path)
            raise InputError(f"{table.place(row)}: {boundary.time:g} s is outside the video.")
    return boundaries


def _check_caption_columns(table: Table) -> None:
    """A sheet that seems to have no captions may have them under headings that are not known."""
    if any(row.cells.get(name) for row in table.rows for name in CAPTION_COLUMNS):
        table.require(*CAPTION_COLUMNS)
        return
    with audit.about(table.path.name):
        audit.note(
            "columns that are not read; captions must be under subject, before and after",
            (heading for heading, cells in table.unread_columns() if any(cells)),
        )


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
    if not (paths := per_field_files(path)):
        raise InputError(
            f"{path} should map each video to a list of boundaries. If it is one of three files, "
            "one for each field, their names must differ only in `subject`, `before` and `after`."
        )
    files = [read_json(each, dict[str, _Field]) for each in paths]
    for key in files[0] | files[1] | files[2]:
        fields = [file.get(key, _Field([], [])) for file in files]
        if len({len(items) for f in fields for items in (f.sentences, f.timestamps)}) > 1:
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
