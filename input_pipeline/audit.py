"""Whatever is repaired, dropped or doubtful in the data is counted aloud, and listed on request."""

import contextlib
import contextvars
import logging
from collections.abc import Iterable, Iterator, Mapping

from whenwhat_core.errors import first_few

logger = logging.getLogger(__name__)

Findings = dict[str, list[str]]  # what was found -> every id that it is true of

_collector = contextvars.ContextVar[tuple[Findings, bool] | None]("collector", default=None)
_subject = contextvars.ContextVar("subject", default="")


def note(what: str, items: Iterable[object]) -> None:
    """Warns with the count and the first few. With no items there is nothing to say."""
    if names := [str(item) for item in items]:
        what = _subject.get() + what
        findings, quietly = _collector.get() or ({}, False)
        findings.setdefault(what, []).extend(names)
        if not quietly:
            logger.warning("%s (%s): %s", what, f"{len(names):,}", first_few(names))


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
    findings: Findings = {}
    token = _collector.set((findings, quietly))
    try:
        yield findings
    finally:
        _collector.reset(token)
