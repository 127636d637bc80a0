"""Showing anyone's text safely: a sentence or an id must not steer a terminal or break a plot."""

import io
import re
from typing import TextIO

# Control characters other than tab and newline; the overrides that reverse the text after them;
# lone surrogates, which is how Python holds bytes that are not UTF-8; and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""Spells such characters as `\u001b`. That is JSON's spelling, so JSON keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class PrintableStream(io.TextIOBase):
    """Passes on to another stream whatever is written, made `printable`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """Leaves the other stream to its owner."""

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()
