"""The command that asks a run when a sentence happens: `ground`."""

from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand, add_one_video, positive, text


def register(command: NewCommand) -> None:
    add = command(ground, "Find sentences in one video, or across a folder.")
    add("run", metavar="RUN", help="or, with no training, a backbone that has a text tower")
    add("video", metavar="VIDEO_OR_FEATURES", help="or a folder; commas between several streams")
    add("sentences", type=text, nargs="+", metavar="SENTENCE")
    add("--plot", type=Path, metavar="FILE", help="draw the timeline")
    add("--top", type=positive, metavar="N", help="moments to give for each sentence")
    add("--durations", default="", metavar="FILES", help="for a folder, if the run has no step")
    add_one_video(add)


def ground(args: Namespace) -> None:
    if args.plot:
        _check_plot(args)

    from input_pipeline.features.prediction_input import holds_many
    from whenwhat.cli import answers

    many = holds_many(args.video) and args.id is None
    (answers.in_many_videos if many else answers.in_one_video)(args)


def _check_plot(args: Namespace) -> None:
    from input_pipeline.config import as_paths
    from whenwhat.outputs import check_output
    from whenwhat.plots import check_picture_name

    check_picture_name(args.plot)
    check_output(args.plot, [*as_paths(args.video), *as_paths(args.durations)], runs=[args.run])
