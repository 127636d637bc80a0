"""The `caption` command."""

from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand, add_one_video, text
from whenwhat_core.errors import InputError


def register(command: NewCommand) -> None:
    add = command(caption, "Log every change in a video or a folder, or describe given moments.")
    add("runs", nargs="+", metavar="RUN", help="several runs form an ensemble")
    add("--video", metavar="VIDEO_OR_FEATURES", help="a video, its appearance features or a folder")
    add("--motion", metavar="FEATURES")
    add("--regions", metavar="FEATURES")
    add("--at", type=float, action="append", metavar="SECONDS", help="default: every change")
    add("--out", type=Path, metavar="FILE", help="write a .csv, .jsonl or .vtt file")
    add("--label", type=text, help="the boundary's type, such as 'Change of Action'")
    add("--previous", type=float, metavar="SECONDS", help="for a run with a window per field")
    add("--next", type=float, metavar="SECONDS", help="the same")
    add("--beam", type=int, help="default: the run's decode.beam")
    add("--durations", default="", metavar="FILES", help="for a folder, if the run has no step")
    add_one_video(add)


def caption(args: Namespace) -> None:
    if len(args.at or ()) != 1 and (args.previous is not None or args.next is not None):
        raise InputError("--previous and --next belong to one moment. Give --at only once.")

    from whenwhat.cli.change_log import log_changes

    log_changes(args)
