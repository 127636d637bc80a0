"""What `caption` prints and writes, for one video and for a folder."""

import itertools
import json
import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from gebc_jax.serving.captioner import Captioner, Change, PreparedVideo
from input_pipeline.annotations.sentences import read_durations
from input_pipeline.config import as_paths
from input_pipeline.features.collection import holds_many, holds_videos, video_file
from input_pipeline.video.ids import VideoIds
from whenwhat.outputs import check_output
from whenwhat.timed_files import TimedRecord, check_timed_name, clock_time, is_track, write_timed
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute, name_as_text

logger = logging.getLogger(__name__)

CUE_SECONDS = 5.0  # a subtitle stays this long, or until the next change


class Log(NamedTuple):
    """One video's changes."""

    path: str
    duration: float
    changes: Iterable[Change]


def log_changes(args: Namespace) -> None:
    many = holds_many(args.video or "") and args.id is None
    if many and args.at and holds_videos(as_paths(args.video)[0]):
        raise InputError("--at is for one video. Name its file.")
    many = many and not args.at
    if many and args.duration is not None:
        raise InputError("--duration is for one video. Name it with --id, or give --durations.")
    if args.out:
        _check_out(args, many=many)
    captioner = Captioner.load(*args.runs, beam=args.beam)
    left_out: list[InputError] = []
    logs: Iterable[Log] = (
        Log(path, video.duration, _changes(captioner, video, args))
        for path, video in _videos(captioner, args, left_out, many=many)
    )
    if args.out:
        records = (record for log in logs for record in _records(log, args, many=many))
        write_timed(args.out, ("path", *Change._fields), records)
        logger.info("Wrote %s.", args.out)
    else:
        for log in logs:
            _print(log, args, many=many)
    if left_out:
        raise InputError(f"The log lacks {len(left_out)} of the videos; they are named above.")


def _check_out(args: Namespace, *, many: bool) -> None:
    check_timed_name(args.out)
    if many and is_track(args.out):
        raise InputError("Subtitles belong to one video. For a folder, write .csv or .jsonl.")
    given = (args.video, args.motion, args.regions, args.durations)
    check_output(
        args.out, [path for each in given for path in as_paths(each or "")], runs=args.runs
    )


def _videos(
    captioner: Captioner, args: Namespace, left_out: list[InputError], *, many: bool
) -> Iterable[tuple[str, PreparedVideo]]:
    """Each video with its path in the log. Errors of unusable ones are added to `left_out`."""
    kinds = {"motion": args.motion, "regions": args.regions}
    durations = read_durations(as_paths(args.durations))
    if many:
        return captioner.encode_all(
            args.video, **kinds, durations=durations, on_error=left_out.append
        )
    files = as_paths(args.video or args.motion or args.regions or "")[:1]
    name = args.id or "".join(file.stem for file in files)
    known = durations.get(VideoIds(durations).find(name) or "")
    duration = known if args.duration is None else args.duration
    video = captioner.encode(args.video, **kinds, duration=duration, video_id=args.id)
    return [(args.id or "".join(_logged_path(file, args.out) for file in files), video)]


def _logged_path(file: Path, out: Path | None) -> str:
    """A sheet may become training data, where a bare name could mean another folder's video."""
    if not (out and out.suffix.lower() == ".csv"):
        return name_as_text(file.name)
    return name_as_text(absolute(file if video_file(file) else file.with_suffix("")))


def _changes(captioner: Captioner, video: PreparedVideo, args: Namespace) -> Iterable[Change]:
    if not args.at:
        return captioner.changes(video, label=args.label)
    context = {"label": args.label, "previous": args.previous, "next": args.next}
    captions = [captioner.caption(video, at, **context) for at in args.at]
    return [Change(at, *each) for at, each in zip(args.at, captions, strict=True)]


def _sentence(change: Change) -> str:
    return "{0.subject}: {0.status_before} → {0.status_after}".format(change.in_words())


def _json_line(log: Log, change: Change, *, many: bool) -> str:
    return json.dumps(({"path": log.path} if many else {}) | change._asdict())


def _records(log: Log, args: Namespace, *, many: bool) -> Iterator[TimedRecord]:
    """JSON Lines keep the markers /0 and /1, and the forms for people spell them out."""
    changes = sorted(log.changes) if args.at and is_track(args.out) else log.changes
    bar = tqdm(changes, log.path, unit="change", leave=False, disable=None, delay=3)
    for change, following in itertools.pairwise(itertools.chain(bar, [None])):
        assert change
        if args.json:
            print(_json_line(log, change, many=many))
        shown = change if args.out.suffix.lower() == ".jsonl" else change.in_words()
        start, limit = change.timestamp, following.timestamp if following else log.duration
        end = min(start + CUE_SECONDS, limit)
        yield TimedRecord((log.path, *shown), start, end, _sentence(change))


def _print(log: Log, args: Namespace, *, many: bool) -> None:
    if many and not args.json:
        print(log.path)
    change = None
    for change in log.changes:
        if args.json:
            print(_json_line(log, change, many=many), flush=True)
        elif args.at:
            heading = f"at {change.timestamp:g} s\n" if args.at[1:] else ""
            lines = "subject: {1}\nbefore:  {2}\nafter:   {3}\nconfidence: {4:.2f}"
            print(heading + lines.format(*change.in_words()))
        else:
            line = (
                f"{clock_time(change.timestamp, 1)}  {change.confidence:.2f}  {_sentence(change)}"
            )
            print("  " * many + line, flush=True)
    if not (change or args.json):
        print("  " * many + "nothing changes")
