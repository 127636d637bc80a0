"""Limiting JAX's hold on SIGTERM to the training loop.

Once hosts are connected, JAX takes SIGTERM as a notice of preemption, and has them agree on a step
to stop at. Only training asks for that step, so any other work would ignore the signal.
"""

import contextlib
import ctypes
import functools
import signal
from collections.abc import Iterator

# JAX's handler is C code, which Python's `signal` module can replace but not put back.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


@functools.cache
def _handler_of_jax() -> int | None:
    return _get_handler(signal.SIGTERM)


def let_sigterm_end_the_process() -> None:
    """To be called right after `jax.distributed.initialize`."""
    _handler_of_jax()
    _set_handler(signal.SIGTERM, int(signal.SIG_DFL))


@contextlib.contextmanager
def sigterm_as_notice() -> Iterator[None]:
    before = _set_handler(signal.SIGTERM, _handler_of_jax())
    try:
        yield
    finally:
        _set_handler(signal.SIGTERM, before)
