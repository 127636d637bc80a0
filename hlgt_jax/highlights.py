"""QVHighlights' highlight detection: which two-second clips matter most to a sentence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from input_pipeline.annotations.sentences import Sentence

if TYPE_CHECKING:  # chex imports JAX, which `score` does without
    from chex import Array

CLIP_SECONDS = 2.0
BEST_RATING = 4
# The lowest rating that counts as a highlight, under the benchmark's names.
LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}


def clip_scores(relevance: "Array", extent: float, duration: float) -> list[float]:
    """From the relevance of rows that cover `extent` seconds."""
    clips = (np.arange(max(int(duration / CLIP_SECONDS), 1)) + 0.5) * CLIP_SECONDS
    rows = (np.arange(len(relevance)) + 0.5) * extent / len(relevance)
    return np.interp(clips, rows, relevance).round(6).tolist()


def row_ratings(sentence: Sentence, rows: int, extent: float) -> np.ndarray:
    """[rows]: the mean rating, from 0 to 1, of the nearest rated clips."""
    if not sentence.ratings:
        return np.ones(rows)
    clips, means = np.array(sorted((clip, np.mean(each)) for clip, each in sentence.ratings)).T
    times = (np.arange(rows) + 0.5) * extent / rows
    return np.interp(times, (clips + 0.5) * CLIP_SECONDS, means / BEST_RATING).clip(0, 1)


def highlight_scores(sentence: Sentence, scores: Sequence[float]) -> dict[str, float]:
    """Average precision, and whether the top clip is a highlight for any annotator, from 0 to 1."""
    count = int((sentence.duration or 0) / CLIP_SECONDS)
    count = max(count, *(clip + 1 for clip, _ in sentence.ratings))
    ratings = np.zeros((count, len(sentence.ratings[0][1])))
    for clip, each in sentence.ratings:
        ratings[clip] = each
    liked = ratings[..., None] >= list(LEVELS.values())  # [clips, annotators, levels]
    top = int(np.argmax(scores)) if scores else count
    hit = liked[top].any(0) if top < count else np.zeros(len(LEVELS))

    padded = np.array([*scores, *[0.0] * count][:count])
    order = np.argsort(-padded, kind="stable")
    cuts = np.flatnonzero(np.diff(padded[order], append=-np.inf))  # equal scores enter together
    found = liked[order].cumsum(0)[cuts]
    precision = np.maximum.accumulate((found / (cuts + 1)[:, None, None])[::-1])[::-1]
    grows = np.diff(found, axis=0, prepend=0) > 0
    average = ((precision * grows).sum(0) / grows.sum(0).clip(1)).mean(0) * bool(scores)
    return {
        f"HL-{level}-{name}": float(values[index])
        for index, level in enumerate(LEVELS)
        for name, values in (("mAP", average), ("Hit1", hit))
    }
