"""Turning what is said in a track into rows of features: its meaning, and its words.

An embedding blurs names and rare words. So a row ends in more columns, which hold its words by
feature hashing. Their values are so small that they hardly change the cosine of two rows.
"""

import collections
import itertools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from input_pipeline.features.recipe import unit_rows
from input_pipeline.text.subtitles import Cue, ends_sentence, merged, runs_of, terms
from whenwhat_core.io.limits import check_features

if TYPE_CHECKING:
    from whenwhat_core.backbones.text_encoder import TextEncoder

_STEM = 5  # Words that start with the same letters, this many, count as one.
_WORD_SCALE = 1e-3
_LONGEST_PAUSE, _LONGEST_SENTENCE = 1.5, 20.0  # seconds
# A cue that overlaps a row by less than this many seconds does so only by rounding.
_ROUNDING = 1e-6


def whole_sentences(cues: Sequence[Cue]) -> list[Cue]:
    """Joins the cues of each sentence, in a track whose case and punctuation show its sentences."""
    firsts = [cue for last, cue in itertools.pairwise(cues) if ends_sentence(last.text)]
    if 10 * sum(cue.text[0].islower() for cue in firsts) >= len(firsts):
        return [*cues]

    def continues(last: Cue, cue: Cue) -> bool:
        return not (ends_sentence(last.text) or cue.text[0].isupper())

    runs = runs_of(cues, continues, _LONGEST_PAUSE, _LONGEST_SENTENCE)
    return [cue for run in runs for cue in ([merged(run)] if ends_sentence(run[-1].text) else run)]


def _stems(text: str) -> set[str]:
    return {term[:_STEM] for term in terms(text)}


def _hashed(weights: Mapping[str, float], columns: int) -> np.ndarray:
    """Each word has a column and a sign, so that words which share a column tend to cancel."""
    vector = np.zeros(columns, np.float32)
    for word in sorted(weights) if columns else ():
        code = zlib.crc32(word.encode())
        vector[code % columns] += weights[word] if code >> 31 else -weights[word]
    return vector


def sentence_words(text: str, columns: int) -> np.ndarray:
    """[columns]. Its product with a row's last columns grows with the rare words in both."""
    # A short word is usually a common one, which should count for little if it is in a rare one's
    # column.
    return _hashed({stem: len(stem) / _STEM for stem in _stems(text)}, columns)


def track_rows(
    cues: Sequence[Cue],
    encoder: "TextEncoder",
    step: float,
    duration: float | None = None,
    word_columns: int = 0,
) -> np.ndarray:
    """float32 [T, F]: row i stands for what is shown during [i x step, (i + 1) x step).

    Cues are weighted by their overlap with the row, and words by their inverse frequency among the
    cues. A row has unit length, or is zero where there is no cue. The rows cover `duration`, or
    else end with the last cue.
    """
    stems = {cue.text: _stems(cue.text) for cue in cues}
    counts = collections.Counter(stem for cue in cues for stem in stems[cue.text])
    rarity = {stem: math.log((len(cues) + 1) / (count + 0.5)) for stem, count in counts.items()}
    vectors = {
        text: np.append(embedding, _WORD_SCALE * _hashed({s: rarity[s] for s in own}, word_columns))
        for (text, own), embedding in zip(
            stems.items(), unit_rows(encoder.embed([*stems])), strict=True
        )
    }
    end = max((cue.end for cue in cues), default=0.0) if duration is None else duration
    count, width = (
        max(math.ceil((end - _ROUNDING) / step), 1),
        encoder.embedding_width + word_columns,
    )
    check_features(count, 4 * count * width, f"A track of {end:g} s at a step of {step:g} s")
    rows = np.zeros((count, width), np.float32)
    for cue in cues:
        first = max(math.floor((cue.start + _ROUNDING) / step), 0)
        stop = min(math.ceil((cue.end - _ROUNDING) / step), count)
        overlaps = np.diff((np.arange(first, stop + 1) * step).clip(cue.start, cue.end))
        rows[first:stop] += overlaps[:, None] * vectors[cue.text]
    return unit_rows(rows)
