"""Parsing the command line. Each module of commands registers its own."""

import argparse
from collections.abc import Callable, Sequence

Add = Callable[..., object]  # a parser's add_argument
# Takes a command's function, whose name is the command's, and its summary.
NewCommand = Callable[[Callable[[argparse.Namespace], None], str], Add]
Register = Callable[[NewCommand], None]


def build_parser(groups: Sequence[Register]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="whenwhat",
        description="Find when a sentence happens in a video, or say what changed at a moment.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., None], summary: str) -> Add:
        sub = subparsers.add_parser(
            function.__name__, help=summary, description=summary, allow_abbrev=False
        )
        sub.set_defaults(function=function)
        return sub.add_argument

    for register in groups:
        register(command)
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_hosts(add: Add) -> None:
    add("--distributed", action="store_true", help="many hosts, found by Slurm or Cloud TPU")
    add("--coordinator", metavar="HOST:PORT", help="many hosts: where process 0 listens")
    add("--processes", type=int, metavar="N", help="with --coordinator: how many there are")
    add("--process-id", type=int, metavar="I", help="with --coordinator: this one, from 0")


def parse(groups: Sequence[Register], arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser(groups)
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
