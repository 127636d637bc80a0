"""The commands that find sentences: `search`, `index` and `ground`."""

import contextlib
import json
import logging
import math
import shlex
import textwrap
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from whenwhat.cli.parsing import Add, NewCommand, add_one_video, positive, text
from whenwhat.cli.transcribing import add_speech
from whenwhat_core.errors import InputError, counted

if TYPE_CHECKING:
    from whenwhat.search.library import Library, Result

logger = logging.getLogger(__name__)

NOTHING = "  nothing found"
ONLY_WEAK = "  Nothing matches well. These are the nearest moments:"


def register(command: NewCommand) -> None:
    add = command(search, "Find sentences in a folder of videos. It needs no training.")
    _add_library(add)
    add("sentences", type=text, nargs="*", metavar="SENTENCE", help="or just a word")
    add("--like", metavar="PICTURE_OR_VIDEO[@SECONDS]", help="moments that look like this")
    add(
        "--labels",
        type=Path,
        metavar="SHEET",
        help="moments to give first, and to learn edges from",
    )
    add("--min-score", type=_score, metavar="X", help="from 0 to 1; fair is 0.3, and strong 0.6")
    add("--max-length", type=_seconds, metavar="SECONDS", help="of a moment")
    add("--top", type=positive, default=10, metavar="N", help="moments a sentence (default: 10)")
    add("--json", action="store_true", help="print a line of JSON for each sentence")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="also write a list (.csv, .jsonl, .vtt), a timeline (.otio, .edl, .xml) or an .mp4",
    )
    add("--clips", type=Path, metavar="DIR", help="also cut each moment into a video file")
    add("--handles", type=_handles, default=0.0, metavar="SECONDS", help="more around each cut")

    add = command(index, "Index a folder of videos, as `search` does first.")
    _add_library(add)
    add("--quick", action="store_true", help="stop after the first pass: a frame in eight seconds")

    add = command(ground, "Find sentences in one video, or across a folder.")
    add("run", metavar="RUN", help="or, with no training, a backbone that has a text tower")
    add("video", metavar="VIDEO_OR_FEATURES", help="or a folder; commas between several streams")
    add("sentences", type=text, nargs="+", metavar="SENTENCE")
    add("--plot", type=Path, metavar="FILE", help="draw the timeline")
    add("--top", type=positive, metavar="N", help="moments to give for each sentence")
    add("--durations", default="", metavar="FILES", help="for a folder, if the run has no step")
    add_one_video(add)
    add("--exclude", action="append", default=[], metavar="GLOB", help="files or folders to skip")


def _score(argument: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(argument) <= 1:
            return float(argument)
    raise ArgumentTypeError(f"{argument!r} is not a number from 0 to 1")


def _seconds(argument: str) -> float:
    with contextlib.suppress(ValueError):
        if float(argument) >= 0.01:
            return float(argument)
    raise ArgumentTypeError(f"{argument!r} is not a number of seconds above 0")


def _handles(argument: str) -> float:
    with contextlib.suppress(ValueError):
        if float(argument) >= 0:
            return float(argument)
    raise ArgumentTypeError(f"{argument!r} is not a number of seconds from 0 up")


def _add_library(add: Add) -> None:
    add("folder", metavar="VIDEO_OR_FOLDER", help="or a folder of features")
    add("--run", metavar="RUN", help="a run or a backbone (default: SigLIP, with no training)")
    add(
        "--subtitles",
        metavar="NAME",
        help="their sentence encoder (default: a multilingual one), or none",
    )
    add_speech(add)
    add("--durations", default="", metavar="FILES", help="for features, if the run has no step")
    add("--exclude", action="append", default=[], metavar="GLOB", help="files or folders to skip")


def _open_library(args: Namespace, folder: str, subtitles: str | None) -> "Library":
    from input_pipeline.annotations.sentences import read_durations
    from input_pipeline.config import as_paths
    from whenwhat.search.library import SUBTITLE_ENCODER, Library

    encoder = None if subtitles == "none" else subtitles or SUBTITLE_ENCODER
    durations = read_durations(as_paths(args.durations))
    return Library(
        folder,
        args.run,
        subtitles=encoder,
        speech=getattr(args, "speech", None),
        durations=durations,
        exclude=args.exclude,
    )


def index(args: Namespace) -> None:
    library = _open_library(args, args.folder, args.subtitles)
    errors, videos = library.update(quick=args.quick), library.videos.values()
    hours = sum(video.duration for video in videos) / 3600
    logger.info("The index has %s, of %.2f h in all.", counted(len(videos), "video"), hours)
    _say_how_to_finish(args, library)
    if errors:
        raise InputError(f"The index lacks {counted(len(errors), 'file')}, named above.")


def _say_how_to_finish(args: Namespace, library: "Library") -> None:
    if rough := library.rough_videos:
        flags = [("--run", args.run), ("--subtitles", args.subtitles)]
        flags += [("--exclude", glob) for glob in args.exclude]
        words = [word for flag in flags if flag[1] for word in flag]
        logger.info(
            "%s of %s videos have had only a quick first pass, so their moments are rough. To "
            "finish:\n  whenwhat %s",
            *(f"{len(rough):,}", f"{len(library.videos):,}"),
            shlex.join(["index", args.folder, *words]),
        )


def search(args: Namespace) -> None:
    from input_pipeline.annotations.sentences import read_sentences
    from whenwhat.search.examples import split_time
    from whenwhat.search.results import is_edit, write_results

    if not (args.sentences or args.like):
        raise InputError("Give a sentence to search for, or --like with a picture or a video.")
    _check_outputs(args)
    labels = read_sentences(args.labels) if args.labels else []
    library = _open_library(args, args.folder, args.subtitles)
    # A bad sentence or example fails before the indexing.
    queries = library.grounder.queries(args.sentences) if args.sentences else []
    example = split_time(args.like) if args.like else None
    if example and not Path(example[0]).is_file():
        raise InputError(f"{example[0]} is not a file.")
    library.update(thorough=False, quick="if large")
    sentences = args.sentences or [""]
    results = library.search(
        queries or sentences,
        args.top,
        like=library.example(*example) if example else None,
        labels=labels,
        min_score=args.min_score or 0.0,
        max_length=args.max_length,
    )
    notes = [library.notes(*each) for each in zip(sentences, results, strict=True) if each[0]]
    for sentence, found in zip(sentences, results, strict=True):
        if args.json:
            _print_json({"query": sentence, "moments": [*map(_as_json, found)]})
        else:
            _print_results(f"{sentence} (like {args.like})".strip() if example else sentence, found)
    for note in dict.fromkeys(note for own in notes for note in own):
        logger.info("%s", note)
    _say_how_to_finish(args, library)
    edit = args.out if args.out and is_edit(args.out) else None
    if args.out and not edit:
        write_results(args.out, sentences, results, library.folder)
    if edit or args.clips:
        _write_cuts(args, edit, sentences, results)


def _as_json(result: "Result") -> dict[str, object]:
    return result._asdict() | {"path": str(result.path), "strength": result.strength}


def _print_results(heading: str, results: Sequence["Result"]) -> None:
    from whenwhat.timed_files import short_time

    print(heading)
    if not results:
        print(NOTHING)
    elif all(each.strength == "weak" for each in results):
        print(ONLY_WEAK)
    for each in results:
        said = f'   "{textwrap.shorten(each.subtitle, 60)}"' if each.subtitle else ""
        said += "   (rough)" * each.rough
        times = f"{short_time(each.start)} to {short_time(math.ceil(each.end))}"
        print(
            f"  {'label' if each.labelled else each.strength:<6}  {times:>14}   {each.path}{said}"
        )


def _write_cuts(
    args: Namespace,
    edit: Path | None,
    sentences: Sequence[str],
    results: Sequence[Sequence["Result"]],
) -> None:
    from whenwhat.search.results import write_clips, write_edit

    is_asked = args.min_score is not None
    kept = [[each for each in own if is_asked or each.strength != "weak"] for own in results]
    if weak := sum(map(len, results)) - sum(map(len, kept)):
        logger.info("Left out %s. --min-score 0 cuts those too.", counted(weak, "weak moment"))
    if edit:
        write_edit(edit, sentences, kept, args.handles)
        logger.info("Wrote %s into %s.", counted(sum(map(len, kept)), "moment"), edit)
    if args.clips:
        paths = write_clips(args.clips, sentences, kept, args.handles)
        logger.info("Wrote %s into %s.", counted(len(paths), "clip"), args.clips)


def _check_outputs(args: Namespace) -> None:
    from input_pipeline.config import as_paths
    from whenwhat.outputs import check_output
    from whenwhat.search.examples import split_time
    from whenwhat.search.results import EDITS, check_edit, is_edit
    from whenwhat.timed_files import check_timed_name
    from whenwhat_core.io.paths import as_path

    folder, has_edit = as_path(args.folder), args.out and is_edit(args.out)
    if has_edit:
        check_edit(args.out)
    elif args.out:
        check_timed_name(args.out, others=EDITS)
    if args.out:
        example = args.like and Path(split_time(args.like)[0])
        check_output(
            args.out,
            [folder, *as_paths(args.durations), *filter(None, [args.labels, example])],
            runs=[*filter(None, [args.run])],
        )
    if args.handles and not (has_edit or args.clips):
        raise InputError("--handles needs --clips, or a timeline or an .mp4 file as --out.")
    if args.clips and args.clips.exists() and not args.clips.is_dir():
        raise InputError(f"{args.clips} is a file. Name a folder for the clips.")
    video = args.out if has_edit and args.out.suffix.lower() == ".mp4" else None
    for path in filter(None, [args.clips, video]):
        if folder.is_dir() and path.resolve().is_relative_to(folder.resolve()):
            logger.warning(
                "%s is within %s, so later searches will find the clips too.", path, folder
            )


def ground(args: Namespace) -> None:
    from input_pipeline.features.collection import holds_many

    if args.plot:
        _check_plot(args)
    (_ground_in_many if holds_many(args.video) and args.id is None else _ground_in_one)(args)


def _check_plot(args: Namespace) -> None:
    from input_pipeline.config import as_paths
    from whenwhat.outputs import check_output
    from whenwhat.plots import check_picture_name

    check_picture_name(args.plot)
    check_output(args.plot, [*as_paths(args.video), *as_paths(args.durations)], runs=[args.run])


def _ground_in_one(args: Namespace) -> None:
    from hlgt_jax.serving.grounder import Grounder
    from input_pipeline.annotations.sentences import read_durations
    from input_pipeline.config import as_paths
    from input_pipeline.features.collection import video_file
    from input_pipeline.video.ids import VideoIds

    grounder = Grounder.load(args.run)
    name = args.id or "".join(path.stem for path in as_paths(args.video)[:1])
    durations = read_durations(as_paths(args.durations))
    known = durations.get(VideoIds(durations).find(name) or "")
    duration = known if args.duration is None else args.duration
    video = grounder.encode(args.video, duration=duration, video_id=args.id)
    answers = grounder.answer(video, args.sentences)
    for qid, (sentence, answer) in enumerate(zip(args.sentences, answers, strict=True)):
        moments = answer.moments[: args.top]
        if args.json:
            _print_json(_prediction(qid, name, sentence, moments) | {"presence": answer.presence})
        else:
            print(f"{sentence}   (happens here: {answer.presence:.2f})")
            print("\n".join(_moment_line(*moment).rstrip() for moment in moments) or NOTHING)
    if args.plot:
        from whenwhat import plots

        panels = list(zip(args.sentences, answers, strict=True))
        plots.save(plots.timeline(video.duration, panels, video_file(args.video)), args.plot)


def _ground_in_many(args: Namespace) -> None:
    if args.plot or args.duration:
        raise InputError("--plot and --duration are for one video. Name it with --id.")
    library = _open_library(args, args.video, subtitles="none")
    queries = library.grounder.queries(args.sentences)  # a bad sentence fails before the indexing
    library.update(thorough=False)
    results = library.search(queries, args.top or 10)
    for qid, (sentence, own) in enumerate(zip(args.sentences, results, strict=True)):
        found = [(each.video, each.start, each.end, each.score) for each in own]
        if args.json:
            # The prediction form holds the best video's moments, and `moments` those of all.
            best = found[0][0] if found else None
            line = _prediction(qid, best, sentence, [each[1:] for each in found if each[0] == best])
            keys = "vid", "start", "end", "score"
            _print_json(line | {"moments": [dict(zip(keys, each, strict=True)) for each in found]})
        else:
            print(sentence)
            print("\n".join(f"{_moment_line(*each[1:])}   {each[0]}" for each in found) or NOTHING)


def _prediction(qid: int, video: str | None, sentence: str, windows: object) -> dict[str, object]:
    named = {} if video is None else {"vid": video}
    return {"qid": qid, **named, "query": sentence, "pred_relevant_windows": windows}


def _moment_line(start: float, end: float, score: float) -> str:
    from hlgt_jax.serving.events import strength

    return f"  {start:7.1f} to {end:7.1f} s   {strength(score):<6}"


def _print_json(value: object) -> None:
    """By `json`, since msgspec refuses a file's name that is not UTF-8."""
    print(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
