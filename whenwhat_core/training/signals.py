"""Turning SIGTERM and Ctrl-C into a step at which all hosts stop together."""

import contextlib
import itertools
import os
import signal
import threading
from typing import Self

import jax
from jax.experimental import multihost_utils

from whenwhat_core.devices import preemption

# JAX wants consecutive numbers, whatever the steps between two questions.
_questions = itertools.count()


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
            self._notice.enter_context(preemption.sigterm_as_notice())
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
        """To be asked between steps, at the same ones on every host."""
        if self._many:
            return multihost_utils.reached_preemption_sync_point(next(_questions))
        return self.signal is not None
