"""A split's sentences and prepared features as packs, and the model's output as predictions."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.highlights import clip_scores, row_ratings
from hlgt_jax.inputs import Pack, Sentences, Videos
from hlgt_jax.metrics import mark, stack
from hlgt_jax.predictions import Prediction
from hlgt_jax.task import Ranking
from hlgt_jax.words import Words
from input_pipeline import audit
from input_pipeline.annotations.sentences import Sentence, with_durations
from input_pipeline.batching.packing import Packing
from input_pipeline.batching.padding import SKIPPED_COST, WIDE, Shapes
from input_pipeline.features.video_set import VideoSet
from whenwhat_core.errors import InputError
from whenwhat_core.live import UNLIMITED, Room
from whenwhat_core.training.scores import Marks


def windows(ranking: Ranking, extents: Any, durations: Any) -> list[list[tuple[float, ...]]]:
    """Each sentence's (start, end, score), in seconds inside the video. The others are [S]."""
    extents, durations = (np.reshape(each, (-1, 1, 1)) for each in (extents, durations))
    times = (np.asarray(ranking.spans, np.float64) * extents).round(3).clip(0, durations)
    rows = np.dstack([times, np.asarray(ranking.scores, np.float64).round(6)]).tolist()
    return [[(a, b, score) for a, b, score in own if score > 0 and b > a] for own in rows]


class _Class(NamedTuple):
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
        spans = [sentence.spans if training else () for sentence in self.sentences]
        truth = (
            stack(spans, max(1, *map(len, spans)), 2) / self._set.extents[self._video, None, None]
        )
        self._truth = truth.clip(0, 1).astype(np.float32)

        self._training, self._highlights = training, config.data.highlights
        self._rated = training and any(sentence.ratings for sentence in self.sentences)
        self.labelled = any(sentence.spans for sentence in self.sentences)
        self.capacity, self.skips_padding = config.pack.sentences, config.model.width >= WIDE
        self._class_of, self._classes = self._by_length(config)
        self._word_shapes = self._by_words(config)

    def _by_words(self, config: Config) -> Shapes:
        """A batch is padded to hold its longest sentence, so judge by batches drawn at random."""
        size, lengths = config.train.batch_size, self._words.lengths
        draws = np.random.default_rng(0).choice(lengths, (min(len(lengths) // size + 1, 999), size))
        longest = np.append(draws.max(1), lengths.max())
        # Each of these shapes is compiled for each class of videos.
        sentences = len(lengths) / len(longest) / len(self._classes)
        return Shapes(
            longest,
            config,
            unit=config.model.phrase_stride,
            tokens=sentences * (SKIPPED_COST if self.skips_padding else 1),
            besides=sentences * self._set.lengths.sum() / len(lengths),
        )

    def _by_length(self, config: Config) -> tuple[np.ndarray, list[_Class]]:
        lengths, pack = self._set.lengths[self._video], config.pack
        shapes = Shapes(lengths, config, unit=config.model.clip_stride)
        class_of, classes = np.empty(len(lengths), int), list[_Class]()
        for length, members in shapes.groups(lengths).items():
            class_of[members] = len(classes)
            capacity = min(pack.sentences, max(pack.rows // length, 2))
            # In training a pack has room for a second video, to tell the right one from.
            per_video = min(pack.per_video, max(capacity // 2, 1)) if self._training else capacity
            packing = Packing(self._video[members], capacity=capacity, per_video=per_video)
            slots = Shapes(_videos_in(packing.arrange(None)), config, tokens=length)
            classes.append(_Class(length, members, packing, slots))
        return class_of, classes

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        groups = []
        for each in self._classes:
            rows = each.packing.arrange(rng)
            rows[..., 0] = np.where(rows[..., 0] >= 0, each.sentences[rows[..., 0]], -1)
            groups += [rows[packs] for packs in each.slots.groups(_videos_in(rows)).values()]
        return groups

    def mean_row(self) -> np.ndarray:
        """Over a few hundred of the videos, each counting alike."""
        chosen = range(0, len(self.videos), len(self.videos) // 256 + 1)
        return np.mean([self._set.take(video).mean(0, np.float32) for video in chosen], axis=0)

    def names(self, rows: np.ndarray) -> list[str]:
        sentences = [self.sentences[index] for index in rows[..., 0].flat if index >= 0]
        return [f"qid {sentence.qid} of {sentence.video}" for sentence in sentences]

    def words(self, rows: np.ndarray) -> np.ndarray:
        return (self._words.lengths[rows[..., 0]] * (rows[..., 0] >= 0)).sum(-1)

    def load(self, rows: np.ndarray, share: slice, room: Room = UNLIMITED) -> Pack:
        length, _, _, slots = self._classes[self._class_of[rows[..., 0].max()]]
        words = self._word_shapes.holding(self._words.lengths[rows[rows[..., 0] >= 0, 0]].max())
        sentence, slot = rows[share, :, 0], rows[share, :, 1]
        present = sentence >= 0
        videos = np.full((len(sentence), slots.holding(_videos_in(rows).max())), -1)
        videos[np.nonzero(present)[0], slot[present]] = self._video[sentence[present]]
        seconds = np.where(videos >= 0, self._set.extents[videos], 0)
        flat = Videos.pad([self._rows(video) for video in videos.flat], seconds.ravel(), length)
        others = (videos[:, None] != self._video[sentence, None]) & (videos[:, None] >= 0)
        return Pack(
            jax.tree.map(lambda x: x.reshape(*videos.shape, *x.shape[1:]), flat),
            Sentences(*self._words.take(sentence, words), (slot * present).astype(np.int32), room),
            self._truth[sentence] * present[..., None, None],
            others & present[..., None] if self._training else None,
            self._ratings(sentence, length) if self._rated else None,
        )

    def _ratings(self, sentences: np.ndarray, length: int) -> np.ndarray:
        ratings = np.zeros((*sentences.shape, length), np.float32)
        for place in zip(*np.nonzero(sentences >= 0), strict=True):
            sentence, video = self.sentences[sentences[place]], self._video[sentences[place]]
            rows = self._set.lengths[video]
            ratings[place][:rows] = row_ratings(sentence, rows, self._set.extents[video])
        return ratings

    def _rows(self, video: int) -> np.ndarray:
        return self._set.take(video) if video >= 0 else self._set.take(0, np.arange(0))

    def with_wrong_videos(self) -> "GroundingDataset":
        wrong = copy.copy(self)
        wrong._set = self._set.shuffled()
        return wrong

    def mark(self, predictions: list[Prediction], *, strict: bool = False) -> Marks:
        return mark(self.sentences, predictions, strict=strict)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Prediction]:
        """From batches of rows with their rankings, in the order of the annotations."""
        found = {}
        for rows, batch in outputs:
            present = rows[..., 0] >= 0
            indices, ranking = rows[present, 0], Ranking(*(x[present] for x in batch))
            sentences = [self.sentences[index] for index in indices]
            videos = self._video[indices]
            extents, durations = self._set.extents[videos], [s.duration for s in sentences]
            presences = ranking.presence.astype(np.float64).round(6).tolist()
            for n, own in enumerate(windows(ranking, extents, durations)):
                found[indices[n]] = prediction = Prediction(
                    qid=sentences[n].qid,
                    vid=sentences[n].video,
                    query=sentences[n].text,
                    pred_relevant_windows=own,
                    presence=presences[n],
                )
                if self._highlights:
                    relevance = ranking.relevance[n, : self._set.lengths[videos[n]]]
                    duration = durations[n] or extents[n]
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
