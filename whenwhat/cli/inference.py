"""The commands that ask a run about a video: `ground`, `caption` and `app`."""

import json
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import Add, NewCommand, positive


def register(command: NewCommand) -> None:
    add = command(ground, "Find sentences in one video, or across a folder.")
    add("run", metavar="RUN")
    add("video", metavar="VIDEO_OR_FEATURES", help="or a folder; commas between several streams")
    add("sentences", nargs="+", metavar="SENTENCE")
    add("--plot", type=Path, metavar="FILE", help="draw the timeline")
    add("--top", type=positive, metavar="N", help="moments to give for each sentence")
    add("--durations", default="", metavar="FILES", help="for a folder, if the run has no step")
    _add_one_video(add)

    add = command(caption, "Say what changed at a moment of one video.")
    add("runs", nargs="+", metavar="RUN", help="several runs form an ensemble")
    add("--video", metavar="VIDEO_OR_FEATURES", help="a video, or its appearance features")
    add("--motion", metavar="FEATURES")
    add("--regions", metavar="FEATURES")
    add("--at", type=float, required=True, metavar="SECONDS")
    add("--label", help="the boundary's type, such as 'Change of Action'")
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
    from hlgt_jax.grounder import Grounder
    from input_pipeline.features.prediction_input import holds_many
    from whenwhat.cli import answers

    many = holds_many(args.video) and args.id is None
    (answers.search if many else answers.in_one_video)(Grounder.load(args.run), args)


def caption(args: Namespace) -> None:
    from gebc_jax.captioner import Captioner

    captioner = Captioner.load(*args.runs, beam=args.beam)
    video = captioner.encode(
        args.video,
        motion=args.motion,
        regions=args.regions,
        duration=args.duration,
        video_id=args.id,
    )
    result = captioner.caption(
        video, args.at, label=args.label, previous=args.previous, next=args.next
    )
    if args.json:
        print(json.dumps({"timestamp": args.at, **result._asdict()}))
    else:
        print("subject: {}\nbefore:  {}\nafter:   {}".format(*result.in_words()))


def app(args: Namespace) -> None:
    from whenwhat.app.page import serve
    from whenwhat_core.runs.folder import RunFolder

    serve([*map(RunFolder, args.runs)], args.videos, args.port)
