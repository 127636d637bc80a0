"""How many threads read and decode."""

import os

# More only wait for each other, since part of the work holds the GIL.
MOST_THREADS = 16


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def loading_threads() -> int:
    return min(max(usable_cores(), 2), MOST_THREADS)
