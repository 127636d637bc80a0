"""A split's sentences and prepared features as packs, and the model's output as predictions."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.inputs import Pack, Sentences, Videos, round_up
from hlgt_jax.metrics import score, stack
from hlgt_jax.predictions import Prediction
from hlgt_jax.words import Words
from input_pipeline import audit
from input_pipeline.annotations import Sentence, with_durations
from input_pipeline.packing import Packing
from input_pipeline.video_set import VideoSet
from whenwhat_core.errors import InputError
from whenwhat_core.task import Scores


def windows(
    spans: np.ndarray, scores: np.ndarray, extent: float, duration: float | None
) -> list[tuple[float, ...]]:
    """One sentence's ranking as (start, end, score), in seconds inside the video."""
    times = (spans.astype(np.float64) * extent).round(3).clip(0, duration or extent)
    rows = np.column_stack([times, scores.astype(np.float64).round(6)])
    return [tuple(row) for row in rows[(scores > 0) & (rows[:, 1] > rows[:, 0])].tolist()]


class GroundingExamples:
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

        self._length = round_up(videos.lengths.max(), config.model.clip_stride)
        self.labelled = any(sentence.spans for sentence in self.sentences)
        self.capacity = config.pack.sentences
        per_video = config.pack.per_video if training else self.capacity
        self._packing = Packing(self._video, capacity=self.capacity, per_video=per_video)

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        return [self._packing.arrange(rng)]

    def names(self, rows: np.ndarray) -> list[str]:
        sentences = [self.sentences[index] for index in rows[..., 0].flat if index >= 0]
        return [f"qid {sentence.qid} of {sentence.video}" for sentence in sentences]

    def load(self, rows: np.ndarray, share: slice) -> Pack:
        rows = rows[share]
        sentence, slot = rows[..., 0], rows[..., 1]
        present = sentence >= 0
        videos = np.full((len(rows), self._packing.slots), -1)
        videos[np.nonzero(present)[0], slot[present]] = self._video[sentence[present]]
        seconds = np.where(videos >= 0, self._set.extents[videos], 0)
        flat = Videos.pad(
            [self._rows(video) for video in videos.flat], seconds.ravel(), self._length
        )
        return Pack(
            jax.tree.map(lambda x: x.reshape(*videos.shape, *x.shape[1:]), flat),
            Sentences(*self._words.take(sentence), (slot * present).astype(np.int32)),
            self._truth[sentence] * present[..., None, None],
        )

    def _rows(self, video: int) -> np.ndarray:
        return self._set.take(video) if video >= 0 else self._set.take(0, np.arange(0))

    def with_wrong_videos(self) -> "GroundingExamples":
        wrong = copy.copy(self)
        wrong._set = self._set.shuffled()
        return wrong

    def score(self, predictions: list[Prediction], *, strict: bool = False) -> Scores:
        return score(self.sentences, predictions, strict=strict)

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Prediction]:
        """From batches of rows with their rankings, in the order of the annotations."""
        found = {}
        for rows, ranking in outputs:
            for pack, place in np.argwhere(rows[..., 0] >= 0):
                index = rows[pack, place, 0]
                sentence = self.sentences[index]
                spans, scores = ranking.spans[pack, place], ranking.scores[pack, place]
                extent = self._set.extents[self._video[index]]
                found[index] = Prediction(
                    qid=sentence.qid,
                    vid=sentence.video,
                    query=sentence.text,
                    pred_relevant_windows=windows(spans, scores, extent, sentence.duration),
                )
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
