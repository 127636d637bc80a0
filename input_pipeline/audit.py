"""Warnings about data that was repaired, dropped or looks wrong, and the full lists behind them."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping

from whenwhat_core.errors import first_few

logger = logging.getLogger(__name__)

Findings = dict[str, list[str]]  # a problem -> the ids of everything that has it

_collector = contextvars.ContextVar[tuple[Findings, bool] | None]("collector", default=None)
_subject = contextvars.ContextVar("subject", default="")


def note(what: str, items: Iterable[object]) -> None:
    """Warns of a problem, with the number of items that have it and the first few, if any do."""
    if names := [str(item) for item in items]:
        what = _subject.get() + what
        findings, quietly = _collector.get() or ({}, False)
        findings.setdefault(what, []).extend(names)
        if not quietly:
            logger.warning("%s (%s): %s", what, f"{len(names):,}", first_few(names))


@functools.lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    """For a file that may be read many times, as a video is for every batch of fine-tuning."""
    logger.warning("%s", message)


def note_all(findings: Mapping[str, Iterable[object]]) -> None:
    for what, items in findings.items():
        note(what, items)


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Says which file or split the notes inside are about."""
    token = _subject.set(f"{subject}: ")
    try:
        yield
    finally:
        _subject.reset(token)


@contextlib.contextmanager
def collect(*, quietly: bool = False) -> Iterator[Findings]:
    """Gathers the notes made inside. `quietly` turns their warnings off."""
    findings: Findings = {}
    token = _collector.set((findings, quietly))
    try:
        yield findings
    finally:
        _collector.reset(token)
