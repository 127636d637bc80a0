"""A split's boundaries and prepared features as windows, and decoded words as predictions."""

import copy
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gebc_jax.config import Config
from gebc_jax.inputs import (
    END_WORD,
    Example,
    Frames,
    Windows,
    caption_words,
    decode_words,
    frames_at,
    label_ids,
    sample,
)
from gebc_jax.metrics import score
from gebc_jax.predictions import Prediction
from input_pipeline.boundaries import Boundary
from input_pipeline.text import Vocabulary
from input_pipeline.video_set import VideoSet
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.task import Scores

logger = logging.getLogger(__name__)

# A batch of short windows is padded only to a multiple of this many frames.
FRAME_BUCKET = 4


class CaptionExamples:
    def __init__(
        self,
        boundaries: list[Boundary],
        kinds: Mapping[str, VideoSet],
        vocabulary: Vocabulary,
        labels: tuple[str, ...],
        config: Config,
        *,
        training: bool = False,
    ) -> None:
        if training:
            boundaries = _trainable(boundaries)
        self.boundaries, self._kinds, self._vocabulary = boundaries, kinds, vocabulary
        self._training = training
        self.labelled = any(boundary.captions for boundary in boundaries)
        # With no features there is no wrong video to give.
        self.videos = next(iter(kinds.values())).ids if kinds else []
        numbers = {video: number for number, video in enumerate(self.videos)}
        self._video = np.array([numbers.get(boundary.video, 0) for boundary in boundaries])

        extents = [kind.extents[self._video] for kind in kinds.values()]
        ends = np.min(extents, axis=0) if extents else np.full(len(boundaries), np.inf)
        times = np.array([(b.previous, b.time, b.next) for b in boundaries])
        if late := [b.id for b, end in zip(boundaries, ends, strict=True) if b.time > end + 1]:
            logger.warning("These boundaries lie past their features' end: %s", first_few(late))
        self._sampling = sample(times, ends, config.window)
        self._labels = label_ids([boundary.label for boundary in boundaries], labels, vocabulary)
        self.capacity = self._sampling.fields.shape[1]

        self._captions = np.zeros((len(boundaries), 3, 0), np.int32)
        if training:
            words = [
                [*caption_words(text), END_WORD] for b in boundaries for text in b.captions or ()
            ]
            if cut := sum(len(caption) > config.data.max_words + 1 for caption in words):
                logger.warning(
                    "%d captions are cut to data.max_words=%d.", cut, config.data.max_words
                )
            length = min(max(map(len, words)), config.data.max_words)
            self._captions = vocabulary.ids(words, length).reshape(len(boundaries), 3, length)

    def __len__(self) -> int:
        return len(self._sampling.boundary)

    def arrange(self, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return np.argsort(-self._sampling.mask.sum(1), kind="stable")
        return rng.permutation(len(self))

    def load(self, rows: np.ndarray) -> Example:
        chosen = jax.tree.map(lambda x: x[rows], self._sampling)
        present = rows >= 0
        mask = chosen.mask & present[:, None]
        length = mask.shape[1]
        if not self._training and self.capacity == 1:
            length = max(-(-mask.sum(1).max() // FRAME_BUCKET), 1) * FRAME_BUCKET
        chosen = chosen._replace(times=chosen.times[:, :length], mask=mask[:, :length])
        videos = self._video[chosen.boundary]

        def frames_of(kind: VideoSet) -> Frames:
            def take(window: int, indices: np.ndarray) -> np.ndarray:
                return kind.take(videos[window], indices)

            return frames_at(take, kind.lengths[videos], kind.extents[videos], chosen, kind.recipe)

        frames = {name: frames_of(kind) for name, kind in self._kinds.items()}
        windows = Windows(frames, self._labels[chosen.boundary] * present[:, None], chosen.fields)
        captions = self._captions[chosen.boundary[:, None], chosen.fields]
        return Example(windows, captions * present[:, None, None])

    def with_wrong_videos(self) -> "CaptionExamples":
        wrong = copy.copy(self)
        wrong._kinds = {name: kind.shuffled() for name, kind in self._kinds.items()}
        return wrong

    def score(self, predictions: list[Prediction], *, with_spice: bool = False) -> Scores:
        return score(self.boundaries, predictions, with_spice=with_spice)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Prediction]:
        """From batches of rows with their decoded words, in the order of the annotations."""
        texts = np.empty((len(self.boundaries), 3), object)
        for rows, decoded in outputs:
            for row, captions in zip(rows[rows >= 0], decoded.words[rows >= 0], strict=True):
                place = self._sampling.boundary[row], self._sampling.fields[row]
                texts[place] = [decode_words(ids, self._vocabulary) for ids in captions]
        return [Prediction(b.id, *own) for b, own in zip(self.boundaries, texts, strict=True)]


def _trainable(boundaries: list[Boundary]) -> list[Boundary]:
    dropped = [boundary.id for boundary in boundaries if not boundary.captions]
    if len(dropped) == len(boundaries):
        raise InputError("No training boundary has captions.")
    if dropped:
        logger.warning("Training boundaries with no captions are left out: %s", first_few(dropped))
    return [boundary for boundary in boundaries if boundary.captions]
