"""The errors that end a command without a traceback, and ways to list and count in a message."""

from collections.abc import Sequence


class InputError(Exception):
    """A file, setting or argument is wrong. The message says which, and what to do."""


class PassingError(InputError):
    """A file could not be read just now, which says nothing about its content."""


def is_passing(error: BaseException | None) -> bool:
    """Whether the cause lies with the system, such as a drive that went away."""
    if error is None:
        return False
    return isinstance(error, PassingError | OSError) or is_passing(error.__context__)


class Interrupted(KeyboardInterrupt):
    """Training was told to stop, and has saved its state."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


def first_few(items: Sequence[object], most: int = 5) -> str:
    """Names the first items of what may be a long list."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    """Such as "1 clip" and "1,200 clips"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
