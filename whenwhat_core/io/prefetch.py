"""Prefetching: starting work before its result is needed, to keep devices and threads busy."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def prefetch(work: Iterable[T], count: int = 1) -> Iterator[T]:
    """Yields each item only once the next `count` have been started."""
    pending = deque[T]()
    for item in work:
        pending.append(item)
        if len(pending) > count:
            yield pending.popleft()
    yield from pending
