"""Asking a run when a sentence happens."""

import dataclasses
import functools
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, overload

import jax
import numpy as np

from hlgt_jax.calibration import EVENTS
from hlgt_jax.dataset import moments_in_seconds
from hlgt_jax.events import find_events
from hlgt_jax.experiment import GroundingExperiment
from hlgt_jax.heads.base import Belief, Ranking
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model import HLGT, EncodedVideos
from hlgt_jax.untrained import names_backbone, untrained
from hlgt_jax.words import Words
from input_pipeline.batching.padding import ladder, round_up
from input_pipeline.features.prediction_input import Features, read_video, read_videos
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.task import Params

# To compile few shapes, sentences run one at a time, or CHUNK at a time if there are more than FEW
# and the video is short. Their words are padded to a multiple of CHUNK.
FEW, CHUNK = 8, 16


class Moment(NamedTuple):
    start: float  # seconds
    end: float
    score: float  # the probability that the sentence happens here


class Answer(NamedTuple):
    moments: list[Moment]  # each occurrence once, best first; empty if there is none
    presence: float  # the probability that the sentence happens in this video, from even odds
    times: np.ndarray  # the middle of each row, in seconds
    relevance: np.ndarray  # from 0 to 1, how well each row fits the sentence


class Found(NamedTuple):
    video: str
    start: float
    end: float
    score: float


@dataclasses.dataclass(frozen=True)
class EncodedVideo:
    """A video as one `Grounder` sees it, ready for any number of sentences."""

    duration: float
    _extent: float = dataclasses.field(repr=False)
    _rows: int = dataclasses.field(repr=False)
    _arrays: EncodedVideos = dataclasses.field(repr=False)
    _grounder: "Grounder" = dataclasses.field(repr=False)


class Grounder:
    """Finds sentences in videos.

    >>> grounder = Grounder.load("runs/demo")
    >>> video = grounder.encode("runs/demo/data/videos/test-0.mp4")
    >>> start, end, score = grounder.ground(video, "the red circle grows")[0]
    """

    def __init__(self, experiment: GroundingExperiment, params: Params) -> None:
        self._experiment, self._params = experiment, jax.device_put(params)
        self._event_line = params.get(EVENTS, {}).get("line")
        task, self._recipe = experiment.task, experiment.recipes["features"]

        def rank(
            params: Params, videos: EncodedVideos, sentences: Sentences
        ) -> tuple[Ranking, Belief]:
            output = task.model.apply(params, videos, sentences, method=HLGT.ground)
            return task.rank([task], [params], [output]), task.belief(params, output)

        self._encode = compiled(functools.partial(task.model.apply, method=HLGT.encode))
        self._rank = compiled(rank)

    @classmethod
    def load(cls, run: str | Path) -> Self:
        """A run's folder or, with no training, the name of a backbone that has a text tower."""
        if names_backbone(run):
            return cls(*untrained(run))
        return cls(GroundingExperiment.load(RunFolder(run)), load_weights(RunFolder(run)))

    def encode(
        self, features: Features, *, duration: float | None = None, video_id: str | None = None
    ) -> EncodedVideo:
        """Encodes a video file, or features: a time-by-width array, its file, or a list of streams.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        max_rows = self._experiment.config.model.max_rows
        return self._encoded(
            *read_video(features, self._recipe, max_rows, duration, video_id), duration
        )

    def encode_all(
        self, folder: str | Path, *, durations: Mapping[str, float] | None = None
    ) -> Iterator[tuple[str, EncodedVideo]]:
        """Each video of a folder of videos or of features, or of an HDF5 file, with its name.

        One that cannot be read is named in a warning. Keep `dict(...)` of this to search it again.
        """
        max_rows = self._experiment.config.model.max_rows
        videos = read_videos(str(folder), self._recipe, max_rows, durations or {})
        for name, rows, extent, duration in videos:
            yield name, self._encoded(rows, extent, duration)

    def _encoded(self, rows: np.ndarray, extent: float, duration: float | None) -> EncodedVideo:
        videos = Videos.pad(
            [rows], [extent], ladder(len(rows), self._experiment.config.model.chapter)
        )
        arrays = self._encode(self._params, videos)
        return EncodedVideo(duration or extent, extent, len(rows), arrays, self)

    @overload
    def ground(self, video: EncodedVideo, sentences: str) -> list[Moment]: ...

    @overload
    def ground(self, video: EncodedVideo, sentences: list[str]) -> list[list[Moment]]: ...

    def ground(
        self, video: EncodedVideo, sentences: str | Sequence[str]
    ) -> list[Moment] | list[list[Moment]]:
        """Each occurrence, best first, for a sentence or for each of a list of them."""
        if isinstance(sentences, str):
            return self.answer(video, [sentences])[0].moments
        return [answer.moments for answer in self.answer(video, sentences)]

    def answer(self, video: EncodedVideo, sentences: Sequence[str]) -> list[Answer]:
        """For each sentence: its moments, whether it happens at all, and each row's relevance."""
        return self._answers(video, self._words(sentences))

    def search(
        self,
        videos: Mapping[str, EncodedVideo] | Iterable[tuple[str, EncodedVideo]],
        sentences: Sequence[str],
        *,
        top: int = 10,
    ) -> list[list[Found]]:
        """For each sentence, the best moments across the videos, which are gone through once."""
        words, best = self._words(sentences), [list[Found]() for _ in sentences]
        for name, video in videos.items() if isinstance(videos, Mapping) else videos:
            for found, answer in zip(best, self._answers(video, words), strict=True):
                found += [Found(name, *moment) for moment in answer.moments]
                found[:] = heapq.nlargest(top, found, key=lambda each: each.score)
        return best

    def _words(self, sentences: Sequence[str]) -> Words:
        if isinstance(sentences, str) or not sentences:
            raise InputError("Give a list of at least one sentence.")
        return self._experiment.typed_words(sentences)

    def _answers(self, video: EncodedVideo, words: Words) -> list[Answer]:
        if not isinstance(video, EncodedVideo) or video._grounder is not self:
            raise InputError("The video must be one that this Grounder's `encode` returned.")
        count, padded = len(words.lengths), video._arrays.chapters.mask.size
        size = CHUNK if count > FEW and padded * CHUNK <= self._experiment.config.pack.rows else 1
        places, length = np.arange(round_up(count, size)), round_up(words.lengths.max(), CHUNK)
        answers = []
        for chunk in np.where(places < count, places, -1).reshape(-1, size):
            sentences = words.take(chunk, length, np.zeros(size))
            results = jax.device_get(self._rank(self._params, video._arrays, sentences))
            for index in np.flatnonzero(chunk >= 0):
                answers.append(
                    self._answer(video, *(type(r)(*(x[index] for x in r)) for r in results))
                )
        return answers

    def _answer(self, video: EncodedVideo, ranking: Ranking, belief: Belief) -> Answer:
        """From one sentence's arrays."""
        relevance = np.asarray(ranking.relevance[: video._rows])
        spans, logits = map(np.asarray, belief)
        best = np.asarray(ranking.spans[0])
        events, scores = find_events(best, spans, logits, relevance, self._event_line)
        (moments,) = moments_in_seconds(events[None], scores[None], video._extent, video.duration)
        times = (np.arange(video._rows) + 0.5) * video._extent / video._rows
        presence = round(float(ranking.presence), 6)
        return Answer([Moment(*each) for each in moments], presence, times, relevance)
