"""The command that serves the app."""

import importlib.util
import os
import signal
import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand, positive
from whenwhat.cli.transcribing import add_speech
from whenwhat_core.errors import InputError


def register(command: NewCommand) -> None:
    add = command(app, "Search, watch, cut and label videos in a browser, on this machine only.")
    add("runs", nargs="*", metavar="RUN", help="to search with (default: SigLIP), and to caption")
    add("--videos", type=Path, metavar="FOLDER", help="the library; default: a run's own videos")
    add("--labels", type=Path, metavar="FILE", help="a sheet to add to; default: FOLDER-labels.csv")
    add("--exclude", action="append", default=[], metavar="GLOB", help="files or folders to skip")
    add_speech(add)
    add("--port", type=_port, metavar="N", help="default: 7860, or any other if that is taken")
    add(
        "--max-upload", type=positive, default=2048, metavar="MB", help="of one file; default: 2048"
    )


def _port(argument: str) -> int:
    if not argument.isdecimal() or int(argument) >= 2**16:
        raise ArgumentTypeError(f"{argument!r} is not a number from 0 to 65535")
    return int(argument)


def app(args: Namespace) -> None:
    if not importlib.util.find_spec("flask"):
        raise InputError("The app needs an extra: pip install '.[app]' in the checkout.")
    from whenwhat.app.server import serve
    from whenwhat.app.session import open_session

    session = open_session(
        args.runs,
        args.videos,
        labels=args.labels,
        exclude=args.exclude,
        speech=args.speech,
        max_upload=args.max_upload * 2**20,
    )
    try:
        serve(session, args.port)
        status = 0
    except KeyboardInterrupt:  # while it was starting or stopping
        status = 128 + signal.SIGINT
    # The session is closed, but a search or the indexer may still be inside XLA. An orderly exit
    # would unwind that thread through C++ code, which aborts the process.
    sys.stderr.flush()
    os._exit(status)
