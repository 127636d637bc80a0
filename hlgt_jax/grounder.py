"""Asking a trained run when a sentence happens."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self, overload

import jax
import numpy as np

from hlgt_jax.examples import windows
from hlgt_jax.inputs import Sentences, Videos, round_up
from hlgt_jax.model import HLGT, EncodedVideos
from hlgt_jax.pipeline import GroundingPipeline
from hlgt_jax.task import Ranking
from input_pipeline.single_video import Features, read_video
from whenwhat_core.compilation import compiled, use_compilation_cache
from whenwhat_core.errors import InputError
from whenwhat_core.run import Run
from whenwhat_core.task import Params
from whenwhat_core.weights import load_weights

# Sentences go through one at a time or this many at once, and their words are padded to a
# multiple of this, so that few shapes are ever compiled.
CHUNK = 16


class Moment(NamedTuple):
    start: float  # seconds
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

    def __init__(self, pipeline: GroundingPipeline, params: Params) -> None:
        self._pipeline, self._params = pipeline, jax.device_put(params)
        task = pipeline.task

        def rank(params: Params, videos: EncodedVideos, sentences: Sentences) -> Ranking:
            output = task.model.apply(params, videos, sentences, method=HLGT.ground)
            return task.rank([task], [output])

        self._encode = compiled(functools.partial(task.model.apply, method=HLGT.encode))
        self._rank = compiled(rank)

    @classmethod
    def load(cls, run: str | Path) -> Self:
        use_compilation_cache()
        return cls(GroundingPipeline.load(Run(run)), load_weights(Run(run)))

    def encode(
        self, features: Features, *, duration: float | None = None, video_id: str | None = None
    ) -> EncodedVideo:
        """Encodes a video file, or features: a time-by-width array, its file, or a list of streams.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        model = self._pipeline.config.model
        rows, extent = read_video(
            features, self._pipeline.recipes["features"], model.max_rows, duration, video_id
        )
        videos = Videos.pad([rows], [extent], round_up(model.max_rows, model.clip_stride))
        return EncodedVideo(
            duration or extent, extent, len(rows), self._encode(self._params, videos), self
        )

    @overload
    def ground(self, video: EncodedVideo, sentences: str) -> list[Moment]: ...

    @overload
    def ground(self, video: EncodedVideo, sentences: list[str]) -> list[list[Moment]]: ...

    def ground(
        self, video: EncodedVideo, sentences: str | Sequence[str]
    ) -> list[Moment] | list[list[Moment]]:
        """Up to ten moments, best first, for a sentence or for each of a list of them."""
        if isinstance(sentences, str):
            return self.ground(video, [sentences])[0]
        return [
            [Moment(*window) for window in windows(spans, scores, video._extent, video.duration)]
            for ranking in self._rankings(video, sentences)
            for spans, scores in zip(ranking.spans, ranking.scores, strict=True)
        ][: len(sentences)]

    def relevance(self, video: EncodedVideo, sentence: str) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each row in seconds, and from 0 to 1 how well it fits the sentence."""
        times = (np.arange(video._rows) + 0.5) * video._extent / video._rows
        return times, np.asarray(self._rankings(video, [sentence])[0].relevance)[0, : video._rows]

    def _rankings(self, video: EncodedVideo, sentences: Sequence[str]) -> list[Ranking]:
        if not isinstance(video, EncodedVideo) or video._grounder is not self:
            raise InputError("The video must be one that this Grounder's `encode` returned.")
        size = 1 if len(sentences) == 1 else CHUNK
        rankings = []
        for start in range(0, len(sentences), size):
            texts = sentences[start : start + size]
            places = np.where(np.arange(size) < len(texts), np.arange(size), -1)
            words, lengths = self._pipeline.typed_words(texts, CHUNK).take(places)
            chunk = Sentences(words, lengths, np.zeros(size, np.int32))
            rankings.append(self._rank(self._params, video._arrays, chunk))
        return jax.device_get(rankings)
