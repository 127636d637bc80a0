"""A split's sentences and prepared features as packs, and the model's output as predictions."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from hlgt_jax.config import Config
from hlgt_jax.heads.base import Ranking
from hlgt_jax.inputs import Pack, Videos
from hlgt_jax.training.calibration import support
from hlgt_jax.training.metrics import clip_scores, mark, row_ratings, stack
from hlgt_jax.training.predictions import Prediction
from hlgt_jax.training.refitting import Label
from hlgt_jax.training.words import Words
from input_pipeline import audit
from input_pipeline.annotations.sentences import Sentence, with_durations
from input_pipeline.batching.packing import Packing
from input_pipeline.batching.padding import ShapeLimits, Shapes
from input_pipeline.features.video_set import VideoSet
from whenwhat_core.errors import InputError
from whenwhat_core.training.scores import ItemScores
from whenwhat_core.training.task import RowNumbers, Usage


def moments_in_seconds(
    spans: ArrayLike, scores: ArrayLike, extents: ArrayLike, durations: ArrayLike
) -> list[list[tuple[float, ...]]]:
    """Each sentence's (start, end, score), in seconds inside the video, from [S, K, ...]."""
    extents, durations = (np.reshape(each, (-1, 1, 1)) for each in (extents, durations))
    times = (np.asarray(spans, np.float64) * extents).round(3).clip(0, durations)
    rows = np.dstack([times, np.asarray(scores, np.float64).round(6)]).tolist()
    return [[(a, b, score) for a, b, score in own if score > 0 and b > a] for own in rows]


class Crops(NamedTuple):
    """The parts of videos that sentences are trained on. Cropping bounds a step's memory."""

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
        number = int(videos[index])
        length, extent = lengths[number], extents[number]
        inside = np.clip(sentences[index].spans, 0, extent)
        start, end = inside[np.diff(inside).argmax()] / extent * length
        last = min(np.ceil(end / block) * block, length)
        bounds[index, 1:] = min(start // block * block, length - block), last
    distinct, own = np.unique(bounds, axis=0, return_inverse=True)
    video, first, last = distinct.T
    start, seconds = np.array([first, last - first]) / lengths[video] * extents[video]
    return Crops(video, first, last - first, start, seconds), own.ravel()


class _LengthGroup(NamedTuple):
    """The sentences whose videos are padded to one length."""

    length: int
    sentences: np.ndarray
    packing: Packing
    slots: Shapes  # for a pack's videos


def _videos_in(packs: np.ndarray) -> np.ndarray:
    return packs[..., 1].max(-1) + 1


class GroundingDataset:
    def __init__(
        self,
        sentences: list[Sentence],
        videos: VideoSet,
        words: Callable[[list[Sentence]], Words],
        config: Config,
        *,
        training: bool = False,
    ) -> None:
        self._set, self.videos = videos, videos.ids
        extents = dict(zip(videos.ids, videos.extents.tolist(), strict=True))
        self.sentences = with_durations(sentences, extents)
        if training:
            self.sentences = _trainable(self.sentences, extents)
        numbers = {video: number for number, video in enumerate(self.videos)}
        self._video = np.array([numbers[sentence.video] for sentence in self.sentences])
        self._words = words(self.sentences)
        qids = np.array([f"qid {sentence.qid}" for sentence in self.sentences])
        audit.note(
            f"sentences cut to data.max_words={config.data.max_words}", qids[self._words.cut]
        )
        audit.note("sentences with no words", qids[self._words.wordless])
        # `pack.rows` must hold two sentences, and a sentence's crop usually has up to two blocks.
        block = max(config.pack.rows // 4, config.model.chapter) if training else None
        self._crops, self._crop = crop_videos(
            self.sentences, self._video, videos.lengths, videos.extents, block
        )
        spans = [sentence.spans if training else () for sentence in self.sentences]
        start, seconds = (
            x[self._crop, None, None] for x in (self._crops.start, self._crops.seconds)
        )
        truth = (stack(spans, max(1, *map(len, spans)), 2) - start) / seconds
        self._truth = truth.clip(0, 1).astype(np.float32)

        self._training, self._highlights = training, config.data.highlights
        self._supports = self._numbered = False
        self._rated = training and any(sentence.ratings for sentence in self.sentences)
        self.labelled = any(sentence.spans for sentence in self.sentences)
        # A pack of videos that are too long for `pack.rows` counts as a whole batch.
        too_long = not training and 2 * videos.lengths.max() > config.pack.rows
        self.capacity = config.train.batch_size if too_long else config.pack.sentences
        is_correction = config.model.queries == "matching"
        if training and is_correction:
            # A few long sentences would set the padding of all. Their match has every word.
            usual = np.percentile(self._words.lengths, 99, method="higher")
            self._words.lengths = self._words.lengths.clip(max=usual)
        self._limits = ShapeLimits(config.model.width, config.train.most_shapes, is_correction)
        self._group_of, self._groups = self._by_length(config)
        self._word_shapes = self._by_words(config)

    def _by_words(self, config: Config) -> Shapes:
        # Each of these shapes is compiled for each group of videos.
        lengths, groups = self._words.lengths, len(self._groups)
        unit = config.model.phrase_stride
        limits = self._limits.after(sum(len(group.slots.lengths) for group in self._groups))
        if not self._training:
            longest = np.concatenate([self._longest(packs) for packs in self.arrange(None)])
            tokens, besides = len(lengths) / groups, self._crops.rows.sum() / groups
            return Shapes(
                longest,
                limits,
                unit=unit,
                tokens=tokens / len(longest),
                besides=besides / len(longest),
            )
        return Shapes.for_random_batches(
            lengths,
            config.train.batch_size,
            limits,
            unit=unit,
            tokens=1 / groups,
            besides=self._crops.rows.sum() / len(lengths) / groups,
        )

    def _by_length(self, config: Config) -> tuple[np.ndarray, list[_LengthGroup]]:
        lengths, pack = self._crops.rows[self._crop], config.pack
        shapes = Shapes(lengths, self._limits, unit=config.model.clip_stride)
        limits = self._limits.after(len(shapes.lengths))
        group_of, groups = np.empty(len(lengths), int), list[_LengthGroup]()
        for length, members in shapes.groups(lengths).items():
            group_of[members] = len(groups)
            capacity = min(pack.sentences, max(pack.rows // length, 2))
            # In training a pack has room for a second video, to tell the right one from.
            per_video = min(pack.per_video, max(capacity // 2, 1)) if self._training else capacity
            packing = Packing(self._crop[members], capacity=capacity, per_video=per_video)
            slots = Shapes(_videos_in(packing.arrange(None)), limits, tokens=length)
            groups.append(_LengthGroup(length, members, packing, slots))
        return group_of, groups

    def _longest(self, packs: np.ndarray) -> np.ndarray:
        """The words in each pack's longest sentence."""
        sentences = packs[..., 0]
        return (self._words.lengths[sentences] * (sentences >= 0)).max(-1)

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        groups = []
        for each in self._groups:
            packs = each.packing.arrange(rng)
            present, sentences = packs[..., 0] >= 0, each.sentences.take(packs[..., 0])
            packs[present, 0] = sentences[present]
            if not self._training:  # any order will do, so similar lengths share a batch
                packs = packs[np.argsort(-self._longest(packs), kind="stable")]
            groups += [packs[chosen] for chosen in each.slots.groups(_videos_in(packs)).values()]
        return groups

    def labels(self, most: int) -> list[Label]:
        """At most so many of the labelled sentences, evenly spaced, for the formula."""
        labels = []
        for index in np.unique(np.linspace(0, len(self.sentences) - 1, most).round().astype(int)):
            sentence, video = self.sentences[index], self._video[index]
            seconds = float(self._set.extents[video])
            spans = np.reshape(sentence.spans, (-1, 2)).clip(0, seconds)
            if np.diff(spans).any():
                rows, words = self._set.take(video), self._words.for_formula(index)
                labels.append(Label(sentence.video, rows, seconds, spans, words))
        return labels

    def mean_row(self) -> np.ndarray:
        """Over a few hundred of the videos, each counting alike."""
        chosen = range(0, len(self.videos), len(self.videos) // 256 + 1)
        return np.mean([self._set.take(video).mean(0, np.float32) for video in chosen], axis=0)

    def names(self, indices: np.ndarray) -> list[str]:
        sentences = [self.sentences[index] for index in indices[..., 0].flat if index >= 0]
        return [f"qid {sentence.qid} of {sentence.video}" for sentence in sentences]

    def _layout(self, indices: np.ndarray) -> tuple[np.ndarray, int, int]:
        """The crop in each video slot [B, V], and the rows and the words to pad to."""
        length, _, _, slots = self._groups[self._group_of[indices[..., 0].max()]]
        sentence, slot = indices[..., 0], indices[..., 1]
        present = sentence >= 0
        crops = np.full((len(sentence), slots.holding(_videos_in(indices).max())), -1)
        places = np.nonzero(present)[0], slot[present]
        crops[places] = self._crop.take(sentence[present])
        return crops, length, int(self._word_shapes.holding(self._longest(indices).max()))

    def usage(self, indices: np.ndarray) -> dict[str, Usage]:
        (crops, length, words), sentences = self._layout(indices), indices[indices[..., 0] >= 0, 0]
        capacity, slots, crops = indices.shape[1], crops.shape[1], crops[crops >= 0]
        return {
            "sentences": Usage(len(sentences), capacity),
            "words": Usage(self._words.lengths[sentences].sum(), capacity * words),
            "videos": Usage(len(crops), slots),
            "rows": Usage(self._crops.rows[crops].sum(), slots * length),
        }

    def load(self, indices: np.ndarray, share: slice) -> Pack:
        crops, length, words = self._layout(indices)
        crops, sentence, slot = crops[share], indices[share, :, 0], indices[share, :, 1]
        present = sentence >= 0
        flat = self._videos(crops.ravel(), length)
        videos = self._crops.video[crops]
        others = (videos[:, None] != self._video[sentence, None]) & (crops[:, None] >= 0)
        return Pack(
            jax.tree.map(lambda x: x.reshape(*videos.shape, *x.shape[1:]), flat),
            self._words.take(sentence, words, slot * present),
            self._truth[sentence] * present[..., None, None],
            others & present[..., None] if self._training else None,
            self._ratings(sentence, length) if self._rated else None,
        )

    def _videos(self, crops: np.ndarray, length: int) -> Videos:
        rows = [self._rows(crop) for crop in crops]
        seconds = np.where(crops >= 0, self._crops.seconds[crops], 0)
        if not self._numbered:
            return Videos.pad(rows, seconds, length)
        lengths = np.array([len(each) for each in rows], np.int32)
        numbers = np.full((len(rows), length), -1, np.int32)
        numbers[np.arange(length) < lengths[:, None]] = np.concatenate(rows)
        return Videos(cast(np.ndarray, RowNumbers(numbers)), lengths, seconds.astype(np.float32))

    def by_row_number(self) -> tuple[Self, np.ndarray] | None:
        if not (found := self._set.by_row_number()):
            return None
        numbered = copy.copy(self)
        numbered._set, numbered._numbered = found[0], True
        return numbered, found[1]

    def _ratings(self, sentences: np.ndarray, length: int) -> np.ndarray:
        ratings = np.zeros((*sentences.shape, length), np.float32)
        for place in zip(*np.nonzero(sentences >= 0), strict=True):
            index = sentences[place]
            crop = int(self._crop[index])
            video, first, rows, _, _ = (x[crop] for x in self._crops)
            whole = row_ratings(
                self.sentences[index], self._set.lengths[video], self._set.extents[video]
            )
            ratings[place][:rows] = whole[first : first + rows]
        return ratings

    def _rows(self, crop: int) -> np.ndarray:
        if crop < 0:
            return self._set.take(0, np.arange(0))
        first = self._crops.first[crop]
        return self._set.take(self._crops.video[crop])[first : first + self._crops.rows[crop]]

    def without_types(self) -> None:
        """Sentences have no types to hide."""

    def with_wrong_videos(self) -> Self:
        wrong = copy.copy(self)
        wrong._set = self._set.shuffled()
        return wrong

    def with_supports(self) -> Self:
        """Its predictions also have the first span's `support`, to calibrate events on."""
        supported = copy.copy(self)
        supported._supports = True
        return supported

    def mark(self, predictions: list[Prediction], *, strict: bool = False) -> ItemScores:
        return mark(self.sentences, predictions, strict=strict)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Ranking]]) -> list[Prediction]:
        """From batches of packs with their rankings, in the order of the annotations."""
        found = {}
        for packs, batch in outputs:
            present = packs[..., 0] >= 0
            indices, ranking = packs[present, 0], Ranking(*(x[present] for x in batch))
            sentences = [self.sentences[index] for index in indices]
            videos = self._video[indices]
            extents, durations = (
                self._set.extents[videos],
                [s.duration or np.inf for s in sentences],
            )
            presences = ranking.presence.astype(np.float64).round(6).tolist()
            for n, own in enumerate(
                moments_in_seconds(ranking.spans, ranking.scores, extents, durations)
            ):
                found[indices[n]] = prediction = Prediction(
                    qid=sentences[n].qid,
                    vid=sentences[n].video,
                    query=sentences[n].text,
                    pred_relevant_windows=own,
                    presence=presences[n],
                )
                relevance = np.asarray(ranking.relevance[n, : self._set.lengths[videos[n]]])
                if self._supports:
                    prediction.support = support(relevance, ranking.spans[n, 0])
                if self._highlights:
                    duration = sentences[n].duration or extents[n]
                    prediction.pred_saliency_scores = clip_scores(relevance, extents[n], duration)
        return [found[index] for index in range(len(self.sentences))]


def _trainable(sentences: list[Sentence], extents: dict[str, float]) -> list[Sentence]:
    kept, dropped = [], []
    for sentence in sentences:
        if any(start < min(end, extents[sentence.video]) for start, end in sentence.spans):
            kept.append(sentence)
        else:
            dropped.append(f"qid {sentence.qid}")
    if not kept:
        raise InputError("No training sentence has a true span inside its video.")
    audit.note("sentences left out, having no span inside their video", dropped)
    return kept
