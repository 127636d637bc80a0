"""What the model reads.

The shapes, here and throughout the package:

    V videos      T rows       F feature width    J clips or phrases    D model width
    S sentences   N words      E word width       W rows in a clip      M segment queries
    G true spans  C candidate spans               K returned spans     P chapters

Inside the model, a time is a share of the video: 0 at its start and 1 at the end of its last row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from chex import Array
from numpy.typing import ArrayLike


class Videos(NamedTuple):
    features: Array  # [V, T, F] float16
    lengths: Array  # [V] rows that are not padding
    seconds: Array  # [V] the time that those rows cover

    @staticmethod
    def pad(rows: Sequence[np.ndarray], seconds: ArrayLike, length: int) -> "Videos":
        features = np.zeros((len(rows), length, rows[0].shape[1]), np.float16)
        for slot, video in zip(features, rows, strict=True):
            slot[: len(video)] = video
        lengths = np.array([len(video) for video in rows], np.int32)
        return Videos(features, lengths, np.array(seconds, np.float32))


class Sentences(NamedTuple):
    words: Array  # [S, N] ids, or [S, N, E] vectors
    lengths: Array  # [S] words that are not padding
    video: Array  # [S] which of the V videos it is about
    embeddings: Array | None = None  # [S, F] in the space of the rows, for the matching head
    hashed_words: Array | None = None  # [S, F] likewise, where the rows hold a track's words


class Pack(NamedTuple):
    """One example: a few videos with their sentences."""

    videos: Videos
    sentences: Sentences
    truth: Array  # [S, G, 2] start and end; a span that does not end after its start is padding
    others: Array | None = None  # [S, V] the videos that a sentence is not about; only in training
    ratings: Array | None = (
        None  # [S, T] from 0 to 1, where annotators rated the rows inside the truth
    )

    @property
    def truth_mask(self) -> Array:
        """[S, G]: which true spans are not padding."""
        return self.truth[..., 1] > self.truth[..., 0]
