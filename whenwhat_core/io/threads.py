"""Keeping devices and threads busy: how many threads to use, and starting work ahead."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from whenwhat_core.io.paths import in_bucket

# More only wait for each other, since part of the work holds the GIL.
MOST_THREADS = 16
THREADED_WIDTH = 1024


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def loading_threads() -> int:
    return min(max(usable_cores(), 2), MOST_THREADS)


def reading_threads(path: Path, row_width: int) -> int:
    """For reading and preparing features."""
    if in_bucket(path):  # where the time goes to waiting
        return MOST_THREADS
    # With narrow rows the time goes to Python code, which holds the GIL.
    return min(usable_cores(), 4) if row_width >= THREADED_WIDTH else 1


def prefetch[T](work: Iterable[T], count: int = 1) -> Iterator[T]:
    """Yields each item only once the next `count` have been started."""
    pending = deque[T]()
    for item in work:
        pending.append(item)
        if len(pending) > count:
            yield pending.popleft()
    yield from pending
