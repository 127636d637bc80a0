"""A split's boundaries and prepared features as windows, and decoded words as predictions."""

import copy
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
from gebc_jax.metrics import mark
from gebc_jax.predictions import Prediction
from input_pipeline import audit
from input_pipeline.annotations.boundaries import Boundary
from input_pipeline.annotations.sheets import EXCEL_CLOCK
from input_pipeline.batching.padding import WIDE, Shapes
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.errors import InputError
from whenwhat_core.live import UNLIMITED, Room
from whenwhat_core.training.scores import Marks


class CaptionDataset:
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
        self.labelled = any(boundary.captions for boundary in boundaries)
        # With no features there is no wrong video to give.
        self.videos = next(iter(kinds.values())).ids if kinds else []
        numbers = {video: number for number, video in enumerate(self.videos)}
        self._video = np.array([numbers.get(boundary.video, 0) for boundary in boundaries])

        extents = [kind.extents[self._video] for kind in kinds.values()]
        ends = np.min(extents, axis=0) if extents else np.full(len(boundaries), np.inf)
        times = np.array([(b.previous, b.time, b.next) for b in boundaries])
        late = [b for b, end in zip(boundaries, ends, strict=True) if b.time > end + 1]
        if late and late[0].whole_minutes:
            raise InputError(f"The boundary {late[0].id} lies past its video's end. {EXCEL_CLOCK}")
        audit.note("boundaries past their features' end", (boundary.id for boundary in late))
        self._sampling = sample(times, ends, config.window)
        self._labels = label_ids([boundary.label for boundary in boundaries], labels, vocabulary)
        self.capacity = self._sampling.fields.shape[1]
        self.skips_padding = training and config.model.width >= WIDE

        self._captions = np.zeros((len(boundaries), 3, 0), np.int32)
        if training:
            words = [
                [*caption_words(text), END_WORD] for b in boundaries for text in b.captions or ()
            ]
            most = config.data.max_words
            cut = (boundaries[n // 3].id for n, each in enumerate(words) if len(each) > most + 1)
            audit.note(f"captions cut to data.max_words={most}", cut)
            length = min(max(map(len, words)), most)
            self._captions = vocabulary.ids(words, length).reshape(len(boundaries), 3, length)

        # Not by the captions' lengths: batches of equally long captions train a worse model.
        self._sizes = self._sampling.mask.sum(1).clip(1)
        per_frame = sum(max(kind.recipe.regions, 1) for kind in kinds.values())
        self._shapes = Shapes(self._sizes, config, tokens=per_frame)

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        if rng is None:
            return [np.argsort(-self._sizes, kind="stable")]
        return [rng.permutation(group) for group in self._shapes.groups(self._sizes).values()]

    def names(self, rows: np.ndarray) -> list[str]:
        return [self.boundaries[index].id for index in self._sampling.boundary[rows[rows >= 0]]]

    def _captions_of(self, rows: np.ndarray) -> np.ndarray:
        captions = self._captions[self._sampling.boundary[rows, None], self._sampling.fields[rows]]
        return captions * (rows >= 0)[:, None, None]

    def words(self, rows: np.ndarray) -> np.ndarray:
        return np.count_nonzero(self._captions_of(rows), (1, 2))

    def load(self, rows: np.ndarray, share: slice, room: Room = UNLIMITED) -> Example:
        length = self._shapes.holding(self._sizes[rows[rows >= 0]].max())
        chosen = jax.tree.map(lambda x: x[rows[share]], self._sampling)
        present = rows[share] >= 0
        mask = chosen.mask & present[:, None]
        chosen = chosen._replace(times=chosen.times[:, :length], mask=mask[:, :length])
        videos = self._video[chosen.boundary]

        def frames_of(kind: VideoSet) -> Frames:
            def take(window: int, indices: np.ndarray) -> np.ndarray:
                return kind.take(videos[window], indices)

            return frames_at(take, kind.lengths[videos], kind.extents[videos], chosen, kind.recipe)

        frames = {name: frames_of(kind) for name, kind in self._kinds.items()}
        windows = Windows(frames, self._labels[chosen.boundary] * present[:, None], chosen.fields)
        return Example(windows, self._captions_of(rows[share]), room)

    def with_wrong_videos(self) -> "CaptionDataset":
        wrong = copy.copy(self)
        wrong._kinds = {name: kind.shuffled() for name, kind in self._kinds.items()}
        return wrong

    def mark(self, predictions: list[Prediction], *, with_spice: bool = False) -> Marks:
        return mark(self.boundaries, predictions, with_spice=with_spice)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Prediction]:
        """From batches of rows with their decoded words, in the order of the annotations."""
        texts = np.empty((len(self.boundaries), 3), object)
        for rows, decoded in outputs:
            for row, captions in zip(rows[rows >= 0], decoded.words[rows >= 0], strict=True):
                place = self._sampling.boundary[row], self._sampling.fields[row]
                texts[place] = [decode_words(ids, self._vocabulary) for ids in captions]
        return [Prediction(b.id, *own) for b, own in zip(self.boundaries, texts, strict=True)]


def _trainable(boundaries: list[Boundary]) -> list[Boundary]:
    if not (kept := [boundary for boundary in boundaries if boundary.captions]):
        raise InputError("No training boundary has captions.")
    return kept
