"""The command line. Results go to standard output; progress and errors to standard error."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from whenwhat import commands
from whenwhat_core.errors import InputError

PACKAGES = ("whenwhat", "hlgt_jax", "input_pipeline", "whenwhat_core")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="whenwhat", description="Find when a sentence happens in a video."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., None], summary: str) -> Callable[..., object]:
        sub = subparsers.add_parser(
            function.__name__, help=summary, description=summary, allow_abbrev=False
        )
        sub.set_defaults(function=function)
        return sub.add_argument

    strict = "count a hit only above the IoU threshold, as the HLGT paper does"
    durations = "files with the videos' durations, if the annotations have none"

    add = command(
        commands.train, "Train a model, or resume. Change a setting with --config.NAME=X."
    )
    add("--config", required=True, help="a file or a shipped name, such as demo or tacos:paper")
    add("--workdir", type=Path, help="the run's folder (default: runs/CONFIG)")

    add = command(commands.evaluate, "Score runs on a split, and again with the wrong videos.")
    add("runs", nargs="+", metavar="RUN")
    add("--split", choices=("train", "val", "test"), help="default: test if there is one, or val")
    add("--strict", action="store_true", help=strict)
    add("--json", action="store_true", help="print a JSON object for each run")

    add = command(commands.predict, "Write a run's predictions for a file, labelled or not.")
    add("run", metavar="RUN")
    add("--annotations", type=Path, required=True, metavar="FILE")
    add("--out", type=Path, required=True, metavar="FILE")
    add("--features", default="", metavar="PATHS", help="default: those that the run trained on")
    add("--durations", default="", metavar="FILES", help=durations)

    add = command(commands.score, "Score anyone's predictions.")
    add("annotations", type=Path, metavar="ANNOTATIONS")
    add("predictions", type=Path, metavar="PREDICTIONS")
    add("--durations", default="", metavar="FILES", help=durations)
    add("--strict", action="store_true", help=strict)
    add("--json", action="store_true", help="print one JSON object, unrounded")

    add = command(commands.ground, "Find sentences in one video.")
    add("run", metavar="RUN")
    add("video", metavar="FEATURES", help="a feature file; for several streams, with commas")
    add("sentences", nargs="+", metavar="SENTENCE")
    add("--duration", type=float, metavar="SECONDS", help="needed if the run has no step")
    add("--id", help="which video of an HDF5 file or a folder")
    add("--json", action="store_true", help="print a line of JSON for each sentence")
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(arguments)
    args.overrides = {}
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if "config" not in args or not flag.startswith("--config."):
            parser.error(f"unrecognized argument: {flag}")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        args.overrides[flag.removeprefix("--config.")] = value
    return args


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    args = parse(arguments)
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_AboveProgressBar()], False
        logger.setLevel(logging.INFO)
    try:
        args.function(args)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"error: {cause}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 1
