"""Warnings: the page shows those that a request causes, and the terminal shows each one once."""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

from whenwhat_core import PACKAGES

# The threads that decode videos for a request run in its context.
_messages = contextvars.ContextVar[list[str] | None]("messages", default=None)


class _Collector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        messages = _messages.get()
        if messages is not None and record.getMessage() not in messages:
            messages.append(record.getMessage())


_COLLECTOR = _Collector(logging.WARNING)


class _FirstTime(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        # A failure that the index remembers comes back after a prefix, such as "Not searched: ".
        is_new = self._seen.isdisjoint([message, message.partition(": ")[2]])
        self._seen.add(message)
        return is_new or record.levelno != logging.WARNING


def print_warnings_once() -> None:
    """The folder is looked through many times, and a broken file would be named each time."""
    first_time = _FirstTime()
    for package in PACKAGES:
        for handler in logging.getLogger(package).handlers:
            if handler is not _COLLECTOR:
                handler.addFilter(first_time)


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Those that the block logs. They still reach the terminal."""
    for package in PACKAGES:
        logging.getLogger(package).addHandler(_COLLECTOR)  # which adds it only once
    token = _messages.set(messages := list[str]())
    try:
        yield messages
    finally:
        _messages.reset(token)
