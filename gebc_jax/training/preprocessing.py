"""Turning boundaries into the model's inputs: windows of frames, and word ids.

Training, evaluation and `Captioner` all use these functions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gebc_jax.config import WindowConfig
from gebc_jax.inputs import END, Frames
from input_pipeline.features.recipe import Recipe
from input_pipeline.text.vocabulary import Vocabulary, join_words, split_words

END_WORD = "<end>"  # the word whose id is END


class Sampling(NamedTuple):
    """Which moments each window shows. Boundary i has windows i, or 3i to 3i + 2."""

    boundary: np.ndarray  # [B]
    fields: np.ndarray  # [B, C]
    times: np.ndarray  # [B, T] seconds from the video's start, in order
    mask: np.ndarray  # [B, T] True first
    origin: np.ndarray  # [B] the model gets each frame's time relative to this one


def sample(times: np.ndarray, durations: np.ndarray, config: WindowConfig) -> Sampling:
    """times [boundaries, 3] holds the previous, this and the next boundary, in seconds."""
    count = len(times)
    if config.kind == "shared":
        boundary, fields = np.arange(count), np.tile(np.arange(3), (count, 1))
        start, end, origin = np.zeros_like(durations), durations, times[:, 1]
    else:
        boundary, fields = np.arange(count).repeat(3), np.tile(np.arange(3), count)[:, None]
        start, end = times[:, [0, 0, 1]].ravel(), times[:, [2, 1, 2]].ravel()
        origin = start
    at, start, end = times[boundary, 1, None], start[:, None], end[:, None]
    # Half a frame before and after the boundary, then one and a half, and so on.
    nearest_first = (np.arange(config.frames)[:, None] + 0.5) * [-1, 1]
    moments = at + nearest_first.ravel() / config.frames_per_second
    inside = (moments >= start) & (moments < end)
    # However short a side of the window is, it shows a frame.
    moments[:, :2] = np.where(inside[:, :2], moments[:, :2], (at + np.hstack([start, end])) / 2)
    inside[:, :2] = np.hstack([start < at, at < end])
    if config.kind == "shared":  # what one side lacks is not made up for on the other
        inside[:, config.frames :] = False
    inside &= inside.cumsum(1) <= config.frames
    moments = np.sort(np.where(inside, moments, np.inf), axis=1)[:, : config.frames]
    mask = np.isfinite(moments)
    return Sampling(boundary, fields.astype(np.int32), np.where(mask, moments, 0), mask, origin)


def frames_at(
    take: Callable[[int, np.ndarray], np.ndarray],
    lengths: np.ndarray,
    extents: np.ndarray,
    sampling: Sampling,
    recipe: Recipe,
) -> Frames:
    """Looks the sampled moments up. `take(window, rows)` reads rows of a window's video, which
    has `lengths` [B] rows that cover `extents` [B] seconds."""
    steps = (extents / lengths)[:, None]
    indices = np.minimum((sampling.times / steps).astype(int), lengths[:, None] - 1)
    taken = [take(window, rows[sampling.mask[window]]) for window, rows in enumerate(indices)]
    features = np.zeros((*indices.shape, *taken[0].shape[1:]), taken[0].dtype)
    for window, rows in zip(features, taken, strict=True):
        window[: len(rows)] = rows
    if recipe.regions:
        features = features.reshape(*indices.shape, recipe.regions, -1)
    times = (indices * steps - sampling.origin[:, None]) * sampling.mask
    return Frames(features, times.astype(np.float32), sampling.mask)


def caption_words(text: str) -> list[str]:
    return split_words(text, compounds=True)


def label_ids(
    labels: Sequence[str | None], known: Sequence[str], vocabulary: Vocabulary
) -> np.ndarray:
    """The word ids [B, ?] of boundary types. A type that is not `known` counts as missing."""
    words = {label.lower(): caption_words(label) for label in known}
    length = max([1, *map(len, words.values())])
    return vocabulary.ids([words.get((label or "").lower(), []) for label in labels], length)


def decode_words(ids: np.ndarray, vocabulary: Vocabulary) -> str:
    """A caption's text, up to its end."""
    return join_words([vocabulary.words[word] for word in ids.tolist() if word > END])
