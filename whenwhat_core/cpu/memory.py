"""Suiting the use of memory to a CPU. docs/speed.md has what each setting gains."""

import ctypes
import importlib.util
import os
import platform

# Bytes of prepared pictures in a backbone's batch, few enough for its work to stay in the cache.
BATCH_BYTES_ON_CPU = 4 * 224 * 224 * 3

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory in the process. Call it before any thread starts.

    XLA allocates a step's scratch memory afresh each time. By default glibc returns blocks that
    large to the system at once, so each step would fault all of its pages in again.
    """
    if platform.libc_ver()[0] != "glibc" or _may_use_accelerator():
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)  # only the main arena can hold blocks over 64 MB
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)


def _may_use_accelerator() -> bool:
    """Judges by the installed plugins, since asking JAX would start its threads."""
    installed = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return installed and os.environ.get("JAX_PLATFORMS") != "cpu"
