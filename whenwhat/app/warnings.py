"""Warnings: the page shows those that a request causes, and the terminal shows each one once."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from whenwhat_core import PACKAGES


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_thread: dict[int, list[str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        messages = self.by_thread.get(threading.get_ident())
        if messages is not None and record.getMessage() not in messages:
            messages.append(record.getMessage())


_COLLECTOR = _Collector()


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
    """Those that this thread logs in the block. They still reach the terminal."""
    for package in PACKAGES:
        logging.getLogger(package).addHandler(_COLLECTOR)  # which adds it only once
    try:
        yield _COLLECTOR.by_thread.setdefault(threading.get_ident(), [])
    finally:
        del _COLLECTOR.by_thread[threading.get_ident()]
