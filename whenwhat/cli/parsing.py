"""Parsing the command line. Each module of commands registers its own."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from whenwhat_core.io.printable import printable

logger = logging.getLogger(__name__)

Add = Callable[..., object]  # a parser's add_argument
# Takes a command's function, whose name is the command's, and its summary.
NewCommand = Callable[[Callable[[argparse.Namespace], None], str], Add]
Register = Callable[[NewCommand], None]

# Flags that may be followed by several numbers. With argparse's `nargs="+"` they would also take a
# RUN that follows them.
_NUMBER_LISTS = ("--at",)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


class _StoreLast(argparse.Action):
    """argparse's default action, with a warning if a later value replaces an earlier one."""

    def __call__(self, _: Any, args: argparse.Namespace, value: Any, flag: Any = None) -> None:
        if flag:
            _keep_last(vars(args).setdefault("flags_given", {}), flag, value, shown=flag)
        setattr(args, self.dest, value)


def _keep_last(values: dict[str, Any], name: str, value: Any, *, shown: str) -> None:
    if values.get(name, value) != value:
        logger.warning("%s is given twice: %s is used, and not %s.", shown, value, values[name])
    values[name] = value


def build_parser(groups: Sequence[Register]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="whenwhat",
        description="Find when a sentence happens in a video, or say what changed at a moment.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., None], summary: str) -> Add:
        sub = subparsers.add_parser(
            function.__name__, help=summary, description=summary, allow_abbrev=False
        )
        sub.register("action", None, _StoreLast)
        sub.register("type", Path, _local_path)
        sub.set_defaults(function=function)
        return sub.add_argument

    for register in groups:
        register(command)
    return parser


def _local_path(argument: str) -> Path:
    """`Path` itself would take `gs://bucket/x` for a local folder named `gs:`."""
    if "://" in argument:
        raise argparse.ArgumentTypeError(f"{argument} must be a path on this machine")
    return Path(argument)


def positive(argument: str) -> int:
    if not argument.isdecimal() or not int(argument):
        raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number above 0")
    return int(argument)


def text(argument: str) -> str:
    """An argument that is words and not a path. A byte that is not UTF-8 becomes `\\xe9`."""
    return os.fsencode(argument).decode(errors="backslashreplace")


def add_one_video(add: Add) -> None:
    add("--duration", type=float, metavar="SECONDS", help="needed if the run has no step")
    add("--id", help="which video of an HDF5 file or a folder")
    add("--json", action="store_true", help="print a line of JSON for each answer")


def add_hosts(add: Add) -> None:
    add("--distributed", action="store_true", help="many hosts, found by Slurm or Cloud TPU")
    add("--coordinator", metavar="HOST:PORT", help="many hosts: where process 0 listens")
    add("--processes", type=int, metavar="N", help="with --coordinator: how many there are")
    add("--process-id", type=int, metavar="I", help="with --coordinator: this one, from 0")


def parse(groups: Sequence[Register], arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser(groups)
    arguments = _with_flag_before_each_number(sys.argv[1:] if arguments is None else arguments)
    args, rest = parser.parse_known_args(arguments)
    args.overrides = {}
    while rest:
        if "sentences" in args and not rest[0].startswith("-"):  # they may follow a flag
            args.sentences.append(text(rest.pop(0)))
            continue
        flag, equals, value = rest.pop(0).partition("=")
        if "config" not in args or not flag.startswith("--config."):
            parser.error(f"unrecognized argument: {flag}")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        _keep_last(args.overrides, flag.removeprefix("--config."), value, shown=flag)
    return args


def _with_flag_before_each_number(arguments: Sequence[str]) -> list[str]:
    """`--at 2 4.2` -> `--at 2 --at 4.2`"""
    result: list[str] = []
    flag = ""  # the flag whose numbers are being read
    for argument in arguments:
        if flag and re.fullmatch(r"\d+\.?\d*|\.\d+", argument):
            result += [argument] if result[-1] == flag else [flag, argument]
        else:
            name = argument.partition("=")[0]
            flag = name if name in _NUMBER_LISTS else ""
            result.append(argument)
    return result
