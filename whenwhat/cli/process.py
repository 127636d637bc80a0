"""Running a command. Results go to standard output; progress and errors to standard error."""

import argparse
import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from whenwhat.cli import app, captioning, evaluation, features, searching, training, transcribing
from whenwhat.cli.parsing import parse
from whenwhat_core import PACKAGES
from whenwhat_core.cpu.memory import keep_freed_memory
from whenwhat_core.errors import InputError, Interrupted
from whenwhat_core.io.buckets import is_client_error
from whenwhat_core.io.printable import PrintableStream, printable

# Commands import what they need when they run, so that `--help` and `score` start without JAX.
COMMANDS = [
    each.register
    for each in (searching, transcribing, app, training, evaluation, captioning, features)
]


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)


def _run_on_many_hosts(args: argparse.Namespace) -> None:
    from whenwhat_core.devices import hosts

    hosts.connect(args.coordinator, args.processes, args.process_id)
    with contextlib.ExitStack() as stack:
        if not hosts.is_leader():
            nowhere = stack.enter_context(Path(os.devnull).open("w"))
            stack.enter_context(contextlib.redirect_stdout(nowhere))
            stack.enter_context(contextlib.redirect_stderr(nowhere))
        try:
            args.function(args)
        except Interrupted:
            raise
        except BaseException as error:
            stack.close()
            status = _report(error)
            sys.stderr.flush()
            os._exit(status)  # an orderly exit would wait for hosts that are waiting for this one


def _report(error: BaseException) -> int:
    """Says what went wrong, and returns the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "signal", signal.SIGINT)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, InputError | OSError):
        message = str(error)
    elif isinstance(error, UnicodeEncodeError):  # Python keeps such bytes as lone surrogates
        message = f"`{error.object[:200]}` is not UTF-8 text. If it names a file, rename that."
    elif is_client_error(error):
        message = f"A bucket cannot be used. Check its name and your credentials. {error}"
    elif "gloo" in str(error).lower():
        message = f"Another host has failed. Start all again to resume. {error}"
    else:
        traceback.print_exception(error)
        return 1
    print(f"error: {printable(message)}", file=sys.stderr)
    return 1


def tune_process(*, many_hosts: bool = False) -> None:
    """Speeds up the command line. These settings are process-wide, so the API leaves them alone."""
    from whenwhat_core.io.compiled_programs import keep_compiled_programs

    keep_freed_memory()
    # Only process 0 writes compiled programs. If it alone found them later, it would skip its share
    # of a GPU's autotuning, for which the others wait. So many hosts need a folder that they share.
    if not many_hosts:
        keep_compiled_programs()
    gc.set_threshold(100_000)  # imports and tracing make many objects but little garbage
    atexit.register(gc.freeze)  # skips the garbage collection at exit


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe is not UTF-8 by default
        sys.stdout.reconfigure(encoding="utf-8")
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_AboveProgressBar()], False
        logger.setLevel(logging.INFO)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs each error that it raises
    try:
        args = parse(COMMANDS, arguments)
        many = any(
            getattr(args, flag, None) for flag in ("distributed", "coordinator", "processes")
        )
        tune_process(many_hosts=many)
        if args.function.__name__ != "train":
            # By default JAX takes three quarters of every GPU, even for an app that is idle.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        with contextlib.redirect_stdout(PrintableStream(sys.stdout)):
            if many:
                _run_on_many_hosts(args)
            else:
                args.function(args)
    except (InputError, OSError, UnicodeEncodeError, KeyboardInterrupt) as error:
        return _report(error)
    except Exception as error:
        if not is_client_error(error):
            raise
        return _report(error)
    return 0
