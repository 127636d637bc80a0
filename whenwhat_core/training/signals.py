"""Turning SIGTERM and Ctrl-C into a step at which all hosts stop together."""

import os
import signal
import threading
from typing import Any, Self

import jax
from jax.experimental import multihost_utils


class Interruption:
    """While it is entered, the first signal only asks to stop. A second one stops at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._many = jax.process_count() > 1
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Among many hosts JAX catches SIGTERM, and has them agree on a step.
            for number in [signal.SIGINT] if self._many else [signal.SIGINT, signal.SIGTERM]:
                self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _receive(self, number: int, _: object) -> None:
        self.signal = number
        self.__exit__()
        if self._many:
            os.kill(os.getpid(), signal.SIGTERM)

    def reached(self, step: int) -> bool:
        """To be asked on every host after every step."""
        if self._many:
            return multihost_utils.reached_preemption_sync_point(step)
        return self.signal is not None
