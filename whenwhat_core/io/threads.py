"""Keeping devices and threads busy: how many threads to use, and starting work ahead."""

import contextvars
import dataclasses
import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from whenwhat_core.io.paths import in_bucket

# More only wait for each other, since part of the work holds the GIL.
MOST_THREADS = 16
THREADED_WIDTH = 1024
_AHEAD = 16  # items that a thread of `in_parallel` makes before any is taken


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


@dataclasses.dataclass(eq=False)
class _Job[T]:
    items: list[T] = dataclasses.field(default_factory=list)  # made, and not yet taken
    is_done: bool = False
    error: BaseException | None = None


def in_parallel[T](jobs: Iterable[Iterable[T]], threads: int) -> Generator[T]:
    """The items of all jobs, of which so many run at once. Each job's items keep their order.

    The oldest job's items come first. Another's are taken only while the oldest has none and its
    own thread would have to wait. So a slow reader gets the jobs one after another.
    """
    changed, started, is_closed = threading.Condition(), list[_Job[T]](), False
    waiting, most_started = deque(jobs), 4 * threads

    def run(job: _Job[T], items: Iterable[T]) -> None:
        try:
            for item in items:
                with changed:
                    job.items.append(item)
                    changed.notify_all()
                    changed.wait_for(lambda: len(job.items) < _AHEAD or is_closed)
                if is_closed:
                    break
        except BaseException as error:
            job.error = error
        with changed:
            job.is_done = True
            changed.notify_all()

    def start_more() -> None:
        free = min(threads - sum(not job.is_done for job in started), most_started - len(started))
        for _ in range(min(free, len(waiting))):
            started.append(job := _Job[T]())
            arguments = run, job, waiting.popleft()
            # A daemon, since a reader that is never closed must not keep the process alive.
            threading.Thread(
                target=contextvars.copy_context().run, args=arguments, daemon=True
            ).start()

    def next_job() -> _Job[T] | None:
        start_more()
        oldest, is_crowded = started[0], len(started) == most_started
        ready = (j for j in started if len(j.items) == _AHEAD or (j.is_done and is_crowded))
        return oldest if oldest.items or oldest.is_done else next(ready, None)

    try:
        while started or waiting:
            with changed:
                job = changed.wait_for(next_job)
                assert job
                items, job.items, is_done = job.items, [], job.is_done
                changed.notify_all()
            yield from items
            if is_done:
                started.remove(job)
                if job.error:
                    raise job.error
    finally:
        with changed:
            is_closed = True
            changed.notify_all()
