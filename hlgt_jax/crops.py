"""The part of its video that each sentence is trained on, which bounds a step's memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_pipeline.annotations.sentences import Sentence


class Crops(NamedTuple):
    """Distinct stretches of rows. For a video that is not cropped, that is all of them."""

    video: np.ndarray
    first: np.ndarray  # row
    rows: np.ndarray
    start: np.ndarray  # in seconds from the video's start
    seconds: np.ndarray


def crop_videos(
    sentences: Sequence[Sentence],
    videos: np.ndarray,
    lengths: np.ndarray,
    extents: np.ndarray,
    block: int | None,
) -> tuple[Crops, np.ndarray]:
    """The crops, and each sentence's index among them. `videos` numbers each sentence's video.

    A video of more than two blocks of rows is cut into blocks, and a sentence gets those that its
    longest span touches. The cuts ignore the spans, so a span's position in its crop says nothing.
    """
    bounds = np.column_stack([videos, np.zeros_like(videos), lengths[videos]])
    for index in np.flatnonzero(lengths[videos] > 2 * block).tolist() if block else ():
        length, extent = lengths[videos[index]], extents[videos[index]]
        inside = np.clip(sentences[index].spans, 0, extent)
        start, end = inside[np.diff(inside).argmax()] / extent * length
        last = min(np.ceil(end / block) * block, length)
        bounds[index, 1:] = min(start // block * block, length - block), last
    distinct, own = np.unique(bounds, axis=0, return_inverse=True)
    video, first, last = distinct.T
    start, seconds = np.array([first, last - first]) / lengths[video] * extents[video]
    return Crops(video, first, last - first, start, seconds), own.ravel()
