"""Collecting the places at which a video is damaged into one warning."""

import functools
import logging
from pathlib import Path

from whenwhat_core.errors import first_few

logger = logging.getLogger(__name__)

# Damage less than this many seconds apart is reported as one span.
_MERGE_SECONDS = 1.0


class Damage:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._spans: list[tuple[float, float]] = []

    def note(self, start: float, end: float) -> None:
        if self._spans and start - self._spans[-1][1] < _MERGE_SECONDS:
            earlier = self._spans.pop()
            start, end = min(start, earlier[0]), max(end, earlier[1])
        self._spans.append((start, end))

    def warn(self) -> None:
        spans = [
            f"from {start:.1f} to {end:.1f} s" if end - start > 0.1 else f"at {end:.1f} s"
            for start, end in self._spans
        ]
        if spans:
            warn_once(f"{self._path} is damaged {first_few(spans)}. Its rows there may be wrong.")


@functools.lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """Only once, because fine-tuning decodes a video again for every batch."""
    logger.warning("%s", message)
