"""Turning SIGTERM and Ctrl-C into a training step at which all hosts stop together.

Once hosts are connected, JAX takes SIGTERM as a notice of preemption, and has them agree on a step
to stop at. Only training asks for that step, so any other work would ignore the signal. JAX's
handler is therefore installed only while the training loop runs.
"""

import contextlib
import ctypes
import functools
import itertools
import os
import signal
import threading
from typing import Self

import jax
from jax.experimental import multihost_utils

# JAX's handler is C code, which Python's `signal` module can replace but not put back.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
# JAX wants consecutive numbers in `reached`, however many steps lie between two calls.
_calls = itertools.count()


@functools.cache
def _handler_of_jax() -> int | None:
    return _get_handler(signal.SIGTERM)


def let_sigterm_end_the_process() -> None:
    """Puts JAX's handler aside. Call it right after `jax.distributed.initialize`."""
    _handler_of_jax()
    _set_handler(signal.SIGTERM, int(signal.SIG_DFL))


class Interruption:
    """While it is entered, the first signal only asks to stop. A second one stops at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._many = jax.process_count() > 1
        self._handlers, self._notice = contextlib.ExitStack(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in [signal.SIGINT] if self._many else [signal.SIGINT, signal.SIGTERM]:
                self._handlers.callback(signal.signal, number, signal.signal(number, self._receive))
        if self._many:
            before = _set_handler(signal.SIGTERM, _handler_of_jax())
            self._notice.callback(_set_handler, signal.SIGTERM, before)
        return self

    def __exit__(self, *_: object) -> None:
        self._handlers.close()
        self._notice.close()

    def _receive(self, number: int, _: object) -> None:
        self.signal = number
        self._handlers.close()
        if self._many:
            os.kill(os.getpid(), signal.SIGTERM)

    def reached(self) -> bool:
        """Whether to stop now. Every host must call this after the same steps."""
        if self._many:
            return multihost_utils.reached_preemption_sync_point(next(_calls))
        return self.signal is not None
