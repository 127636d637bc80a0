"""Joining what is heard in a video's windows into timed sentences."""

import difflib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import regex

from input_pipeline.speech.windows import FRAME_SECONDS, Window
from input_pipeline.text.subtitles import Cue, merged, runs_of, terms
from whenwhat_core.backbones.recognizer import Segment

_LONGEST_PAUSE, _LONGEST_CUE = 1.0, 15.0  # seconds, within a sentence and of all of it
_UNFINISHED = regex.compile(r"[\w,;:\u3001\uff0c]$")
# Not after an initial or a title, such as Mrs.
_BETWEEN_SENTENCES = regex.compile(
    r"(?<=\p{Sentence_Terminal}[\p{Pf}\"]?)(?<!\b\p{Lu}\p{Ll}{0,2}\.)(?= \P{Ll})|(?<=\u3002)(?=\w)"
)
_LEAST_SHARED = 8  # bytes of text, by which the two hearings of an overlap are aligned


class Sentences:
    """Takes a video's windows in order."""

    def __init__(self) -> None:
        self._cues: list[Cue] = []
        self._cut_at = 0.0  # where the last window ended, if that was in the middle of a sound

    def add(self, window: Window, segments: Sequence[Segment]) -> None:
        cues = [cue for each in segments for cue in _split(window, each) if terms(cue.text)]
        start, end = window.span
        if start < self._cut_at:
            earlier: list[Cue] = []
            while self._cues and self._cues[-1].end > start:
                earlier.insert(0, self._cues.pop())
            cues = _spliced(earlier, cues, start, self._cut_at)
        self._cues += cues
        self._cut_at = end if window.is_cut else 0.0

    def cues(self) -> list[Cue]:
        def continues(last: Cue, _: Cue) -> bool:
            return bool(_UNFINISHED.search(last.text))

        cues: list[Cue] = []
        for cue in map(merged, runs_of(self._cues, continues, _LONGEST_PAUSE, _LONGEST_CUE)):
            if cues and cue.start < (end := cues[-1].end):
                cue = Cue(end, max(cue.end, end + FRAME_SECONDS), cue.text)
            cues.append(cue)
        return cues


def _split(window: Window, segment: Segment) -> Iterator[Cue]:
    """A segment's sentences, which share its sound by their lengths."""
    texts = _BETWEEN_SENTENCES.split(segment.text)
    shares = np.cumsum([*map(len, texts)])[:-1] / len(segment.text)
    edges = [segment.start, *window.divided(segment.start, segment.end, shares), segment.end]
    for text, (start, end) in zip(texts, itertools.pairwise(edges), strict=True):
        yield Cue(*window.seconds(start, end), text)


def _spliced(earlier: list[Cue], later: list[Cue], start: float, end: float) -> list[Cue]:
    """Cues of two windows that both hold `start` to `end`, with what both have heard only once.

    They are joined within the longest text that they share. So a word that the edge of one window
    has cut is taken from the other.
    """
    first, second = ("".join(cue.text for cue in cues) for cues in (earlier, later))
    reach = round(30 * (end - start))  # the most characters that are said in that time
    matcher = difflib.SequenceMatcher(
        None, [*map(str.lower, first)], [*map(str.lower, second)], False
    )
    a, b, size = matcher.find_longest_match(
        max(len(first) - reach, 0), len(first), 0, min(reach, len(second))
    )
    if len(first[a : a + size].encode()) < _LEAST_SHARED:
        return earlier + later
    *before, left = _characters(earlier, 0, a + size // 2)
    right, *after = _characters(later, b + size // 2, len(second))
    return [*before, Cue(left.start, max(right.end, left.end), left.text + right.text), *after]


def _characters(cues: Sequence[Cue], start: int, stop: int) -> list[Cue]:
    """The cues that hold that part of their joined text, with that part alone."""
    kept = []
    for cue in cues:
        if text := cue.text[max(start, 0) : max(stop, 0)]:
            kept.append(cue._replace(text=text))
        start, stop = start - len(cue.text), stop - len(cue.text)
    return kept
