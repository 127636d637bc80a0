"""Bringing to the page the warnings that a request causes."""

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


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Those that this thread logs in the block. They still reach the terminal."""
    for package in PACKAGES:
        logging.getLogger(package).addHandler(_COLLECTOR)  # which adds it only once
    try:
        yield _COLLECTOR.by_thread.setdefault(threading.get_ident(), [])
    finally:
        del _COLLECTOR.by_thread[threading.get_ident()]
