"""The commands `search` and `index`."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from whenwhat.cli.parsing import Add, NewCommand, positive, text
from whenwhat_core.errors import InputError

if TYPE_CHECKING:
    from whenwhat.library import Library

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(search, "Find sentences in a folder of videos. It needs no training.")
    _add_library(add)
    add("sentences", type=text, nargs="+", metavar="SENTENCE")
    add("--top", type=positive, default=10, metavar="N", help="moments a sentence (default: 10)")
    add("--json", action="store_true", help="print a line of JSON for each sentence")
    add("--out", type=Path, metavar="FILE", help="also write a .csv, .jsonl or .vtt file")
    add("--clips", type=Path, metavar="DIR", help="also cut each moment into a video file")

    _add_library(command(index, "Index a folder of videos, as `search` does first."))


def _add_library(add: Add) -> None:
    add("folder", metavar="VIDEO_OR_FOLDER", help="or a folder of features")
    add("--run", metavar="RUN", help="a run or a backbone (default: SigLIP, with no training)")
    add("--subtitles", metavar="NAME", help="their sentence encoder (default: MiniLM), or none")
    add("--durations", default="", metavar="FILES", help="for features, if the run has no step")


def open_library(folder: str, run: str | None, durations: str, subtitles: str | None) -> "Library":
    from input_pipeline.annotations.sentences import read_durations
    from input_pipeline.config import as_paths
    from whenwhat.library import SUBTITLE_ENCODER, Library

    encoder = None if subtitles == "none" else subtitles or SUBTITLE_ENCODER
    return Library(folder, run, subtitles=encoder, durations=read_durations(as_paths(durations)))


def index(args: Namespace) -> None:
    library = open_library(args.folder, args.run, args.durations, args.subtitles)
    errors, videos = library.update(), library.videos.values()
    hours = sum(video.duration for video in videos) / 3600
    logger.info("The index has %s videos, of %.2f h in all.", f"{len(videos):,}", hours)
    if errors:
        raise InputError(f"{len(errors)} files are not in the index; they are named above.")


def search(args: Namespace) -> None:
    _check_outputs(args)

    from whenwhat import search_results
    from whenwhat.cli.answers import print_results

    library = open_library(args.folder, args.run, args.durations, args.subtitles)
    queries = library.grounder.queries(args.sentences)  # a bad sentence fails before the indexing
    library.update(thorough=False)
    results = library.search(queries, args.top)
    print_results(args.sentences, results, as_json=args.json)
    if args.out:
        search_results.write_results(args.out, args.sentences, results, library.folder)
    if args.clips:
        clips = search_results.write_clips(args.clips, args.sentences, results)
        logger.info("Wrote %d clips into %s.", len(clips), args.clips)


def _check_outputs(args: Namespace) -> None:
    from whenwhat_core.io.paths import as_path

    folder = as_path(args.folder)
    if args.out:
        from input_pipeline.config import as_paths
        from whenwhat.outputs import check_output
        from whenwhat.timed_files import check_timed_name, is_track

        check_timed_name(args.out)
        check_output(
            args.out, [folder, *as_paths(args.durations)], runs=[*filter(None, [args.run])]
        )
        home = (folder if folder.is_dir() else folder.parent).resolve()
        if is_track(args.out) and args.out.exists() and args.out.resolve().is_relative_to(home):
            from input_pipeline.video.finding import find_videos
            from input_pipeline.video.tracks import tracks_beside

            if any(args.out.samefile(t) for _, t in tracks_beside([*find_videos(folder).items()])):
                raise InputError(f"{args.out} holds a video's subtitles. Choose another name.")
    if args.clips and args.clips.exists() and not args.clips.is_dir():
        raise InputError(f"{args.clips} is a file. Name a folder for the clips.")
    if args.clips and folder.is_dir() and args.clips.resolve().is_relative_to(folder.resolve()):
        logger.warning(
            "%s is within %s, so later searches will find the clips too.", args.clips, folder
        )
