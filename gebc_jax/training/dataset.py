"""A split's boundaries and prepared features as windows, and decoded words as predictions."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Self

import jax
import numpy as np

from gebc_jax.config import Config
from gebc_jax.decoding import Decoded
from gebc_jax.extensions.consensus import WordStatistics
from gebc_jax.extensions.learned_detector import LabelledVideo
from gebc_jax.inputs import Captions, Example, Frames, Windows
from gebc_jax.training.metrics import mark
from gebc_jax.training.predictions import Prediction
from gebc_jax.training.preprocessing import (
    END_WORD,
    caption_words,
    decode_words,
    frames_at,
    label_ids,
    sample,
)
from input_pipeline import audit
from input_pipeline.annotations.boundaries import Boundary, check_boundary_times
from input_pipeline.batching.padding import ShapeLimits, Shapes
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.errors import InputError
from whenwhat_core.training.scores import ItemScores
from whenwhat_core.training.task import Usage


class CaptionDataset:
    """An example is one window, with the captions that are wanted from it."""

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
        self._times: dict[str, list[float]] = {}  # also of boundaries that have no captions
        for boundary in boundaries:
            self._times.setdefault(boundary.video, []).append(boundary.time)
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
        check_boundary_times(boundaries, ends.tolist())
        audit.note("boundaries past their features' end", (boundary.id for boundary in late))
        self._sampling = sample(times, ends, config.window)
        self._labels = label_ids([boundary.label for boundary in boundaries], labels, vocabulary)
        # The labels with every type hidden, if the run was trained to do without types.
        self._unknown_labels = None
        if config.model.label_dropout and labels and any(b.label for b in boundaries):
            self._unknown_labels = label_ids([None] * len(boundaries), labels, vocabulary)
        self.capacity = self._sampling.fields.shape[1]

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

        # Batches are grouped by their number of frames only. Grouping them by the captions' lengths
        # as well trains a worse model.
        self._sizes = self._sampling.mask.sum(1).clip(1)
        # The tokens that a frame adds. A pooled frame adds none, as the number of spans is fixed.
        per_frame = sum(kind.recipe.regions or not config.model.pooled for kind in kinds.values())
        limits = ShapeLimits(config.model.width, config.train.most_shapes)
        self._shapes = Shapes(self._sizes, limits, tokens=per_frame)
        self._word_shapes = None
        if training:
            self._word_shapes = Shapes.for_random_batches(
                self._word_counts(np.arange(len(self._sizes))),
                math.ceil(config.train.batch_size / self.capacity),
                limits.after(len(self._shapes.lengths)),
                tokens=2 / len(self._shapes.lengths),  # a word is in both streams
                besides=per_frame * self._sizes.mean() / len(self._shapes.lengths),
            )

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        if rng is None:
            return [np.argsort(-self._sizes, kind="stable")]
        return [rng.permutation(group) for group in self._shapes.groups(self._sizes).values()]

    def names(self, indices: np.ndarray) -> list[str]:
        return [
            self.boundaries[index].id for index in self._sampling.boundary[indices[indices >= 0]]
        ]

    def _captions_of(self, indices: np.ndarray) -> np.ndarray:
        """[B, C, ?], with nothing for the windows that are padding."""
        boundary, fields = self._sampling.boundary[indices, None], self._sampling.fields[indices]
        return self._captions[boundary, fields] * (indices >= 0)[:, None, None]

    def _word_counts(self, indices: np.ndarray) -> np.ndarray:
        return np.count_nonzero(self._captions_of(indices), (1, 2))

    def _packed_captions(self, indices: np.ndarray, share: slice) -> Captions | None:
        if self._word_shapes is None:
            return None
        length = self._word_shapes.holding(self._word_counts(indices).max())
        return Captions.pack(self._captions_of(indices[share]), length)

    def usage(self, indices: np.ndarray) -> dict[str, Usage]:
        sizes, words = self._sizes[indices[indices >= 0]], self._word_counts(indices)
        usage = {"windows": Usage(len(sizes), 1)}
        usage["frames"] = Usage(sizes.sum(), self._shapes.holding(sizes.max()))
        if self._word_shapes:
            usage["words"] = Usage(words.sum(), self._word_shapes.holding(words.max()))
        return usage

    def load(self, indices: np.ndarray, share: slice) -> Example:
        length = self._shapes.holding(self._sizes[indices[indices >= 0]].max())
        chosen = jax.tree.map(lambda x: x[indices[share]], self._sampling)
        present = indices[share] >= 0
        mask = chosen.mask & present[:, None]
        chosen = chosen._replace(times=chosen.times[:, :length], mask=mask[:, :length])
        videos = self._video[chosen.boundary]

        def frames_of(kind: VideoSet) -> Frames:
            def take(window: int, rows: np.ndarray) -> np.ndarray:
                return kind.take(videos[window], rows)

            return frames_at(take, kind.lengths[videos], kind.extents[videos], chosen, kind.recipe)

        frames = {name: frames_of(kind) for name, kind in self._kinds.items()}
        windows = Windows(frames, self._labels[chosen.boundary] * present[:, None], chosen.fields)
        return Example(windows, self._packed_captions(indices, share))

    def with_wrong_videos(self) -> Self:
        wrong = copy.copy(self)
        wrong._kinds = {name: kind.shuffled() for name, kind in self._kinds.items()}
        return wrong

    def without_types(self) -> Self | None:
        """The split with no boundary's type given, which is how users ask about a video."""
        if self._unknown_labels is None:
            return None
        untyped = copy.copy(self)
        untyped._labels = self._unknown_labels
        return untyped

    def word_statistics(self) -> WordStatistics:
        return WordStatistics.of(self._captions, len(self._vocabulary))

    def some_rows(self, kind: str, videos: int | None = None, per_video: int = 8) -> np.ndarray:
        """A sample of evenly spaced rows in float32, from `videos` videos or from all."""
        own = self._kinds[kind]
        chosen = np.linspace(0, len(own.ids), min(videos or len(own.ids), len(own.ids)), False)
        shares = (np.arange(per_video) + 0.5) / per_video
        rows = [own.take(n, (shares * own.lengths[n]).astype(int)) for n in chosen.astype(int)]
        return np.concatenate(rows, dtype=np.float32)

    def labelled_videos(self) -> list[LabelledVideo]:
        """Each video with the times of its boundaries, if there are features to find those in."""
        kind = next(iter(self._kinds.values()), None)
        if kind is None or kind.recipe.network:
            return []
        return [
            LabelledVideo(
                _VideoRows(kind, n), kind.extents[n] / kind.lengths[n], self._times[video]
            )
            for n, video in enumerate(self.videos)
        ]

    def mark(self, predictions: list[Prediction], *, with_spice: bool = False) -> ItemScores:
        return mark(self.boundaries, predictions, with_spice=with_spice)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Decoded]]) -> list[Prediction]:
        """From batches of windows with their decoded words, in the order of the annotations."""
        texts = np.empty((len(self.boundaries), 3), object)
        for indices, decoded in outputs:
            for index, captions in zip(
                indices[indices >= 0], np.asarray(decoded.words)[indices >= 0], strict=True
            ):
                place = self._sampling.boundary[index], self._sampling.fields[index]
                texts[place] = [decode_words(ids, self._vocabulary) for ids in captions]
        return [Prediction(b.id, *own) for b, own in zip(self.boundaries, texts, strict=True)]


@dataclasses.dataclass(frozen=True)
class _VideoRows:
    videos: VideoSet
    video: int

    def __len__(self) -> int:
        return int(self.videos.lengths[self.video])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.videos.take(self.video, indices)


def _trainable(boundaries: list[Boundary]) -> list[Boundary]:
    if not (kept := [boundary for boundary in boundaries if boundary.captions]):
        raise InputError("No training boundary has captions.")
    return kept
