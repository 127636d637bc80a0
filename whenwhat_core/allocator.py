"""Keeping freed memory in the process, which makes steps on a CPU markedly faster."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """For a process of our own, before it starts threads. Does nothing without glibc.

    XLA allocates a step's scratch memory afresh each time. By default glibc returns blocks that
    large to the system at once, so each step would fault all of its pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # only the main arena can hold blocks over 64 MB
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
