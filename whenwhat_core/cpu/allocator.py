"""Keeping freed memory in the process, in huge pages, which makes steps on a CPU much faster."""

import ctypes
import importlib.util
import mmap
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """For a process of our own, before it starts threads. Only for a CPU, on glibc.

    XLA allocates a step's scratch memory afresh each time. By default glibc returns blocks that
    large to the system at once, so each step would fault all of its pages in again.
    """
    if platform.libc_ver()[0] != "glibc" or _may_use_accelerator():
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)  # only the main arena can hold blocks over 64 MB
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    if _addresses_are_free():
        # madvise applies only to addresses that the heap already has, so grow it now, untouched.
        size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
        libc.malloc.restype = ctypes.c_void_p
        if block := libc.malloc(ctypes.c_size_t(size)):
            start = ctypes.c_void_p(block - block % mmap.PAGESIZE)
            libc.madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
            libc.free(ctypes.c_void_p(block))


def _may_use_accelerator() -> bool:
    """By the installed plugins, since asking JAX would start its threads."""
    installed = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return installed and os.environ.get("JAX_PLATFORMS") != "cpu"


def _addresses_are_free() -> bool:
    """Whether memory counts against a limit only once it is touched."""
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    policy = Path("/proc/sys/vm/overcommit_memory")
    unlimited = set(limits) == {resource.RLIM_INFINITY}
    return unlimited and policy.exists() and policy.read_text().strip() != "2"
