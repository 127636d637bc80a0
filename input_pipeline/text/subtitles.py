"""Subtitle tracks as rows of features, so that what is said is grounded like what is seen."""

import html
import logging
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pysubs2
import webvtt

from input_pipeline.features.recipe import unit_rows
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_text
from whenwhat_core.io.limits import check_features, check_seconds

if TYPE_CHECKING:
    from whenwhat_core.backbones.text_encoder import TextEncoder

logger = logging.getLogger(__name__)

_TIMING_LINE = re.compile(r"\s*-?\d+:\S*\s*-+ ?>")
_LINE_BREAK = re.compile(r"<br\s*/?>|\\[Nh]")
# HTML-like tags, WebVTT's timestamps within a cue, and SubStation's codes such as {\an8}.
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}")
# A cue that overlaps a row by less than this many seconds does so only by rounding.
_ROUNDING = 1e-6


class Cue(NamedTuple):
    start: float  # seconds
    end: float
    text: str


def _subrip_cues(text: str) -> list[Cue]:
    events = pysubs2.SSAFile.from_string(text, format_="srt", keep_html_tags=True)
    return [Cue(event.start / 1000, event.end / 1000, event.text) for event in events]


def _webvtt_cues(text: str) -> list[Cue]:
    """By a library of its own, as pysubs2 takes WebVTT's comments and cue names for text."""

    def seconds(time: webvtt.models.Timestamp) -> float:
        return pysubs2.make_time(*time.to_tuple()) / 1000

    track = webvtt.from_string(text if text.startswith("WEBVTT") else f"WEBVTT\n\n{text}")
    return [Cue(seconds(c.start_time), seconds(c.end_time), c.raw_text) for c in track.captions]


def _check_timings(text: str, count: int, parse: Callable[[str], list[Cue]], path: Path) -> None:
    """Both libraries pass over a cue whose times they cannot read, and say nothing."""
    lines = enumerate(text.split("\n"), start=1)
    timings = [(number, line) for number, line in lines if _TIMING_LINE.match(line)]
    for number, line in timings if count < len(timings) else ():
        if not parse(f"{line}\ntext\n"):
            example = "00:01:02,500 --> 00:01:04,000"
            example = example if parse is _subrip_cues else example.replace(",", ".")
            raise InputError(f"{path}, line {number}: expected times such as {example}.")


def _plain(text: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _LINE_BREAK.sub(" ", text))).split())


def read_track(path: Path) -> list[Cue]:
    """The cues of a SubRip or WebVTT file that show any text, in order and without markup."""
    text = read_text(path).replace("\ufeff", "")
    # The header decides, as tracks are often renamed from one ending to the other.
    parse = _webvtt_cues if text.lstrip().startswith("WEBVTT") else _subrip_cues
    cues = parse(text)
    _check_timings(text, len(cues), parse, path)
    if backward := [cue for cue in cues if cue.end < cue.start]:
        logger.warning(
            "%s: left out cues that end before they start: %d, the first at %g s.",
            *(path, len(backward), backward[0].start),
        )
    plain = (cue._replace(text=_plain(cue.text)) for cue in cues if cue.end > cue.start)
    if not (cues := sorted(cue for cue in plain if cue.text)):
        raise InputError(f"{path} holds no subtitles. SubRip (.srt) and WebVTT (.vtt) are read.")
    check_seconds(max(cue.end for cue in cues), path)
    return cues


def track_rows(
    cues: Sequence[Cue], encoder: "TextEncoder", step: float, duration: float | None = None
) -> np.ndarray:
    """float32 [T, F]: row i is the embedding of what is shown during [i x step, (i + 1) x step).

    Cues are weighted by their overlap with the row. A row has unit length, or is zero where there
    is no cue. The rows cover `duration`, or else end with the last cue.
    """
    texts, width = list(dict.fromkeys(cue.text for cue in cues)), encoder.embedding_width
    embeddings = dict(zip(texts, unit_rows(encoder.embed(texts)), strict=True))
    end = max((cue.end for cue in cues), default=0.0) if duration is None else duration
    count = max(math.ceil((end - _ROUNDING) / step), 1)
    check_features(count, 4 * count * width, f"A track of {end:g} s at a step of {step:g} s")
    rows = np.zeros((count, width), np.float32)
    for cue in cues:
        first = max(math.floor((cue.start + _ROUNDING) / step), 0)
        stop = min(math.ceil((cue.end - _ROUNDING) / step), count)
        overlaps = np.diff((np.arange(first, stop + 1) * step).clip(cue.start, cue.end))
        rows[first:stop] += overlaps[:, None] * embeddings[cue.text]
    return unit_rows(rows)
