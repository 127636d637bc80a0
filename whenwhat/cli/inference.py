"""The commands that ask a run about a video: `ground`, `caption` and `app`."""

import json
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import Add, NewCommand, positive, text
from whenwhat_core.errors import InputError


def register(command: NewCommand) -> None:
    add = command(ground, "Find sentences in one video, or across a folder.")
    add("run", metavar="RUN", help="or, with no training, a backbone that has a text tower")
    add("video", metavar="VIDEO_OR_FEATURES", help="or a folder; commas between several streams")
    add("sentences", type=text, nargs="+", metavar="SENTENCE")
    add("--plot", type=Path, metavar="FILE", help="draw the timeline")
    add("--top", type=positive, metavar="N", help="moments to give for each sentence")
    add("--durations", default="", metavar="FILES", help="for a folder, if the run has no step")
    _add_one_video(add)

    add = command(caption, "Say what changed at moments of one video.")
    add("runs", nargs="+", metavar="RUN", help="several runs form an ensemble")
    add("--video", metavar="VIDEO_OR_FEATURES", help="a video, or its appearance features")
    add("--motion", metavar="FEATURES")
    add("--regions", metavar="FEATURES")
    add("--at", type=float, action="append", required=True, metavar="SECONDS", help="one or more")
    add("--label", type=text, help="the boundary's type, such as 'Change of Action'")
    add("--previous", type=float, metavar="SECONDS", help="for a run with a window per field")
    add("--next", type=float, metavar="SECONDS", help="the same")
    add("--beam", type=int, help="default: the run's decode.beam")
    _add_one_video(add)

    add = command(app, "Try runs on videos in a browser, on this machine only.")
    add("runs", nargs="+", metavar="RUN", help="for grounding, for captioning, or both")
    add("--videos", type=Path, metavar="FOLDER", help="to pick from; default: the run's own")
    add("--port", type=int)


def _add_one_video(add: Add) -> None:
    add("--duration", type=float, metavar="SECONDS", help="needed if the run has no step")
    add("--id", help="which video of an HDF5 file or a folder")
    add("--json", action="store_true", help="print a line of JSON for each answer")


def ground(args: Namespace) -> None:
    if args.plot:
        _check_plot(args)

    from hlgt_jax.grounder import Grounder
    from input_pipeline.features.prediction_input import holds_many
    from whenwhat.cli import answers

    many = holds_many(args.video) and args.id is None
    (answers.search if many else answers.in_one_video)(Grounder.load(args.run), args)


def _check_plot(args: Namespace) -> None:
    from input_pipeline.config import as_paths
    from whenwhat.outputs import check_output
    from whenwhat.plots import check_picture_name

    check_picture_name(args.plot)
    check_output(args.plot, [*as_paths(args.video), *as_paths(args.durations)], runs=[args.run])


def caption(args: Namespace) -> None:
    if len(args.at) > 1 and (args.previous is not None or args.next is not None):
        raise InputError("--previous and --next belong to one moment. Give --at only once.")

    from gebc_jax.captioner import Captioner

    captioner = Captioner.load(*args.runs, beam=args.beam)
    video = captioner.encode(
        args.video,
        motion=args.motion,
        regions=args.regions,
        duration=args.duration,
        video_id=args.id,
    )
    captions = [
        captioner.caption(video, at, label=args.label, previous=args.previous, next=args.next)
        for at in args.at
    ]
    for at, result in zip(args.at, captions, strict=True):
        if args.json:
            print(json.dumps({"timestamp": at, **result._asdict()}))
        else:
            heading = f"at {at:g} s\n" if len(captions) > 1 else ""
            print(heading + "subject: {}\nbefore:  {}\nafter:   {}".format(*result.in_words()))


def app(args: Namespace) -> None:
    from whenwhat.app.page import serve
    from whenwhat_core.runs.folder import RunFolder

    serve([*map(RunFolder, args.runs)], args.videos, args.port)
