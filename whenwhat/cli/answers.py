"""What `ground` and `search` print."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Sequence

import msgspec

from hlgt_jax.grounder import Grounder
from hlgt_jax.search import Found
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import read_durations
from input_pipeline.config import as_paths
from input_pipeline.features.prediction_input import video_file
from input_pipeline.video.ids import VideoIds
from whenwhat.cli.searching import open_library
from whenwhat.library import Result
from whenwhat.timed_files import clock_time
from whenwhat_core.errors import InputError

NOTHING = "  nothing found"


def in_one_video(args: Namespace) -> None:
    grounder = Grounder.load(args.run)
    name = args.id or "".join(path.stem for path in as_paths(args.video)[:1])
    durations = read_durations(as_paths(args.durations))
    known = durations.get(VideoIds(durations).find(name) or "")
    duration = known if args.duration is None else args.duration
    video = grounder.encode(args.video, duration=duration, video_id=args.id)
    answers = grounder.answer(video, args.sentences)
    for qid, (sentence, answer) in enumerate(zip(args.sentences, answers, strict=True)):
        if args.json:
            line = Prediction(
                qid=qid,
                vid=name,
                query=sentence,
                pred_relevant_windows=[*answer.moments[: args.top]],
                presence=answer.presence,
            )
            _print_json(msgspec.to_builtins(line))
        else:
            print(f"{sentence}   (happens here: {answer.presence:.2f})")
            if not answer.moments:
                print(NOTHING)
            for start, end, score in answer.moments[: args.top]:
                print(f"  {start:7.1f} to {end:7.1f} s   score {score:.2f}")
    if args.plot:
        from whenwhat import plots

        panels = list(zip(args.sentences, answers, strict=True))
        plots.save(plots.timeline(video.duration, panels, video_file(args.video)), args.plot)


def in_many_videos(args: Namespace) -> None:
    if args.plot or args.duration:
        raise InputError("--plot and --duration are for one video. Name it with --id.")
    library = open_library(args.video, args.run, args.durations, subtitles="none")
    queries = library.grounder.queries(args.sentences)
    library.update(thorough=False)
    results = library.search(queries, args.top or 10)
    for qid, (sentence, own) in enumerate(zip(args.sentences, results, strict=True)):
        found = [Found(each.video, each.start, each.end, each.score) for each in own]
        if args.json:
            # The prediction form holds the best video's moments, and `moments` those of all.
            best = found[0].video if found else None
            windows = [each[1:] for each in found if each.video == best]
            line = Prediction(qid=qid, vid=best, query=sentence, pred_relevant_windows=[*windows])
            moments = [
                dict(zip(("vid", "start", "end", "score"), each, strict=True)) for each in found
            ]
            _print_json(msgspec.to_builtins(line) | {"moments": moments})
        else:
            print(sentence)
            if not found:
                print(NOTHING)
            for video, start, end, score in found:
                print(f"  {start:7.1f} to {end:7.1f} s   score {score:.2f}   {video}")


def print_results(
    sentences: Sequence[str], results: Sequence[Sequence[Result]], *, as_json: bool
) -> None:
    for sentence, found in zip(sentences, results, strict=True):
        if as_json:
            moments = [each._asdict() | {"path": str(each.path)} for each in found]
            _print_json({"query": sentence, "moments": moments})
            continue
        print(sentence if found else f"{sentence}\n{NOTHING}")
        for each in found:
            said = f'   "{textwrap.shorten(each.subtitle, 60)}"' if each.subtitle else ""
            times = f"{clock_time(each.start)} to {clock_time(each.end)}"
            print(f"  {each.score:.2f}   {times}   {each.path}{said}")


def _print_json(value: object) -> None:
    """By `json`, since msgspec refuses a file's name that is not UTF-8."""
    print(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
