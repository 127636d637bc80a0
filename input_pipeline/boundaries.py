"""Readers for the files that say what changed at an event boundary (Kinetics-GEBC's forms)."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from input_pipeline.annotations import Duration, Seconds, Span, read_durations
from input_pipeline.video_ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.files import parse_json, read_json

FIELDS = ("subject", "status_before", "status_after")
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
    videos = read_json(path, dict[str, msgspec.Raw])
    if not videos:
        raise InputError(f"{path} holds no boundaries.")
    durations = read_durations(duration_files)
    if bytes(next(iter(videos.values()))).startswith(b"["):
        boundaries = list(_challenge(path, videos, durations))
    else:
        boundaries = list(_per_field(path))
    if not boundaries:
        raise InputError(f"{path} holds no boundaries.")
    name, count = Counter(boundary.id for boundary in boundaries).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has the boundary {name} {count} times.")
    return boundaries


def _challenge(
    path: Path, videos: dict[str, msgspec.Raw], durations: dict[str, float]
) -> Iterator[Boundary]:
    ids = VideoIds(durations)
    for video, raw in videos.items():
        records = parse_json(raw, list[_Record], f"{path}, video {video}")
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
