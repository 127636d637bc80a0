"""The JSON forms of sentences, each named after the project that publishes it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from input_pipeline import audit
from input_pipeline.annotations.records import Duration, Sentence, Span
from input_pipeline.annotations.source import Source, several_parts
from input_pipeline.annotations.times import check_not_span_lengths
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import checked
from whenwhat_core.io.limits import VIDEO_SECONDS

Clip = Annotated[int, msgspec.Meta(ge=0, le=VIDEO_SECONDS)]
Placed = Iterator[tuple[str, Sentence]]  # each sentence with its place in the file

# Data sets that are not read: a field that identifies each, and how to convert it.
_OTHER_SETS = {
    "vid_name": "This looks like TVR: take vid from `vid_name`, query from `desc`, qid from "
    "`desc_id`, and the one window from `ts`.",
    "times": "This looks like DiDeMo: take vid from `video` and query from `description`. Each "
    "[a, b] of `times` counts 5-second segments, so its window is [5a, 5b + 5].",
    "videos": "This looks like Ego4D: for each of a clip's `language_queries`, take vid from "
    "`clip_uid`, query from `query`, and the window from `clip_start_sec` and `clip_end_sec`.",
}


class _MomentDetrLine(msgspec.Struct):
    vid: str | int
    query: str
    qid: int | str | None = None
    duration: Duration | None = None
    relevant_windows: tuple[Span, ...] | None = None
    relevant_clip_ids: tuple[Clip, ...] | None = None
    saliency_scores: tuple[tuple[int, ...], ...] | None = None


class _ActivityNetVideo(msgspec.Struct):
    """With `fps` and no duration, it is TACoS's form, whose timestamps are frames."""

    sentences: list[str]
    timestamps: list[Span] | None = None
    duration: Duration | None = None
    video_duration: Duration | None = None
    fps: Duration | None = None
    num_frames: Duration | None = None


class _SnagSentence(msgspec.Struct):
    sentence: str
    segment: Span | None = None  # in seconds, though the video has `fps`
    sentence_id: str | int | None = None


class _SnagVideo(msgspec.Struct):
    annotations: list[_SnagSentence] = []
    duration: Duration | None = None
    fps: Duration | None = None
    num_frames: Duration | None = None


class _MadSentence(msgspec.Struct):
    movie: str | int
    sentence: str
    movie_duration: Duration | None = None
    timestamps: Span | None = None
    ext_timestamps: Span | None = None  # the span that MAD's baselines train on and score


class _ListItem(msgspec.Struct, array_like=True):
    video: str | int
    duration: Duration
    span: Span
    sentence: str


def json_sentences(source: Source) -> Placed:
    """Tells the form from the fields that the file has."""
    path, records = source.path, source.json_records()
    first = records[0][1] if records else {}
    if isinstance(first, list):
        return _lists(path, records)
    if len(records) <= 1 and _maps_to_objects(first):
        return _keyed(path, first)
    if isinstance(first, dict) and not first.keys() >= {"vid", "query"}:
        raise _unknown_form(f"{path}, {records[0][0]}", first)
    return _moment_detr(path, records)


def _maps_to_objects(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def _keyed(path: Path, entries: dict[str, Any]) -> Placed:
    """The forms that are one object, whose keys are videos, sentences' ids or splits."""
    if not any(entries.values()):
        return iter(())
    if all(map(_maps_to_objects, entries.values())):
        if len(entries) > 1:
            raise several_parts(path, "splits", list(entries))
        return _keyed(path, *entries.values())
    for field, reader in (("sentences", _activitynet), ("annotations", _snag), ("movie", _mad)):
        if any(field in entry for entry in entries.values()):
            return reader(path, entries)
    key, entry = next(iter(entries.items()))
    raise _unknown_form(f"{path}, key {key}", entry)


def _unknown_form(place: str, record: dict[str, Any]) -> InputError:
    advice = [text for field, text in _OTHER_SETS.items() if field in record]
    return InputError(
        f"{place}: not a known form of annotations; its fields are {first_few(list(record), 12)}. "
        "The JSON forms that are read are those of Moment-DETR, ActivityNet Captions, TACoS, SnAG "
        "and MAD, and lists of [video, duration, [start, end], sentence]. Convert it to a sheet "
        "with the columns video, start, end and sentence, or to one line like this for each "
        'sentence, in seconds:\n  {"vid": "kitchen", "query": "he pours coffee", '
        '"relevant_windows": [[2, 7.5]]}' + "".join(f"\n{text}" for text in advice[:1])
    )


def _note_unread_fields(record: dict[str, Any], form: type[msgspec.Struct], spans: str) -> None:
    """Notes a record's unknown fields if it lacks the field `spans`, as they may hold its times."""
    if spans not in record:
        audit.note(
            f"fields that are not read; if they hold times, the field must be `{spans}`",
            (field for field in record if field not in form.__struct_fields__),
        )


def _moment_detr(path: Path, records: list[tuple[str, Any]]) -> Placed:
    sentences = []
    for index, (place, value) in enumerate(records):
        line = checked(value, _MomentDetrLine, f"{path}, {place}")
        qid, spans = index if line.qid is None else line.qid, line.relevant_windows or ()
        clips, scores = line.relevant_clip_ids or (), line.saliency_scores or ()
        if scores and (len(clips) != len(scores) or {*map(len, scores)} != {len(scores[0]) or 1}):
            raise InputError(f"{path}, {place}: each relevant clip needs each annotator's rating.")
        ratings = tuple(zip(clips, scores, strict=False))
        text = line.query.strip()
        sentences.append(Sentence(qid, str(line.vid), text, spans, line.duration, ratings))
        yield place, sentences[-1]
    check_not_span_lengths(sentences, path)
    _note_unread_fields(records[0][1], _MomentDetrLine, "relevant_windows")


def _activitynet(path: Path, videos: dict[str, Any]) -> Placed:
    qid = 0
    for name, value in videos.items():
        place = f"video {name}"
        video = checked(value, _ActivityNetVideo, f"{path}, {place}")
        duration = video.duration or video.video_duration
        per_second = 1.0
        if duration is None and video.fps and video.num_frames:
            per_second, duration = video.fps, video.num_frames / video.fps
        if video.timestamps is not None and len(video.timestamps) != len(video.sentences):
            raise InputError(
                f"{path}, {place}: {len(video.sentences)} sentences but "
                f"{len(video.timestamps)} timestamps."
            )
        for index, sentence in enumerate(video.sentences):
            times = video.timestamps[index : index + 1] if video.timestamps else []
            spans = tuple((start / per_second, end / per_second) for start, end in times)
            yield place, Sentence(qid, name, sentence.strip(), spans, duration)
            qid += 1
    _note_unread_fields(next(iter(videos.values())), _ActivityNetVideo, "timestamps")


def _snag(path: Path, videos: dict[str, Any]) -> Placed:
    index = 0
    for name, value in videos.items():
        place = f"video {name}"
        video = checked(value, _SnagVideo, f"{path}, {place}")
        duration = video.duration
        if duration is None and video.fps and video.num_frames:
            duration = video.num_frames / video.fps
        for each in video.annotations:
            qid = index if each.sentence_id is None else each.sentence_id
            spans = (each.segment,) if each.segment else ()
            yield place, Sentence(qid, name, each.sentence.strip(), spans, duration)
            if index == 0:
                _note_unread_fields(value["annotations"][0], _SnagSentence, "segment")
            index += 1


def _mad(path: Path, sentences: dict[str, Any]) -> Placed:
    for qid, value in sentences.items():
        place = f"key {qid}"
        each = checked(value, _MadSentence, f"{path}, {place}")
        spans = (span,) if (span := each.ext_timestamps or each.timestamps) else ()
        yield (
            place,
            Sentence(qid, str(each.movie), each.sentence.strip(), spans, each.movie_duration),
        )
    _note_unread_fields(next(iter(sentences.values())), _MadSentence, "ext_timestamps")


def _lists(path: Path, records: list[tuple[str, Any]]) -> Placed:
    for qid, (place, value) in enumerate(records):
        form = f"{path}, {place}, as [video, duration, [start, end], sentence]"
        item = checked(value, _ListItem, form)
        text = item.sentence.strip()
        yield place, Sentence(qid, str(item.video), text, (item.span,), item.duration)
