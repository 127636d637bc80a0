"""Asking a trained run when a sentence happens."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self, overload

import jax
import numpy as np

from hlgt_jax.examples import round_up, windows, word_ids
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model import HLGT, EncodedVideos
from hlgt_jax.pipeline import GroundingPipeline
from hlgt_jax.task import Ranking
from input_pipeline.single_video import Features, read_video
from input_pipeline.text import split_words
from whenwhat_core.checkpoints import load_best
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.mesh import use_compilation_cache
from whenwhat_core.run import Run
from whenwhat_core.task import Params

logger = logging.getLogger(__name__)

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
    _arrays: EncodedVideos = dataclasses.field(repr=False)
    _grounder: "Grounder" = dataclasses.field(repr=False)


class Grounder:
    """Finds sentences in videos.

    >>> grounder = Grounder.load("runs/demo")
    >>> video = grounder.encode("runs/demo/data/features/test-0.npy")
    >>> start, end, score = grounder.ground(video, "the red circle grows")[0]
    """

    def __init__(self, pipeline: GroundingPipeline, params: Params) -> None:
        self._pipeline, self._params = pipeline, params
        task = pipeline.task

        def rank(params: Params, videos: EncodedVideos, sentences: Sentences) -> Ranking:
            output = task.model.apply(params, videos, sentences, method=HLGT.ground)
            return task.rank([task], [output.proposals])

        self._encode = jax.jit(functools.partial(task.model.apply, method=HLGT.encode))
        self._rank = jax.jit(rank)

    @classmethod
    def load(cls, run: str | Path) -> Self:
        use_compilation_cache()
        return cls(GroundingPipeline.load(Run(run)), load_best(Run(run)))

    def encode(
        self, features: Features, *, duration: float | None = None, video_id: str | None = None
    ) -> EncodedVideo:
        """Encodes a video from a time-by-width array or its file; a list of them, for streams.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        model = self._pipeline.config.model
        rows, extent = read_video(
            features, self._pipeline.recipes["features"], model.max_rows, duration, video_id
        )
        videos = Videos.pad([rows], [extent], round_up(model.max_rows, model.clip_stride))
        return EncodedVideo(duration or extent, extent, self._encode(self._params, videos), self)

    @overload
    def ground(self, video: EncodedVideo, sentences: str) -> list[Moment]: ...

    @overload
    def ground(self, video: EncodedVideo, sentences: list[str]) -> list[list[Moment]]: ...

    def ground(
        self, video: EncodedVideo, sentences: str | Sequence[str]
    ) -> list[Moment] | list[list[Moment]]:
        """Up to ten moments, best first, for a sentence or for each of a list of them."""
        if not isinstance(video, EncodedVideo) or video._grounder is not self:
            raise InputError("`ground` takes what this Grounder's `encode` returned.")
        if isinstance(sentences, str):
            return self.ground(video, [sentences])[0]
        vocabulary = self._pipeline.vocabulary
        for sentence in sentences:
            if not (words := split_words(sentence)):
                raise InputError(f"The sentence {sentence!r} has no words.")
            if unknown := [word for word in words if word not in vocabulary]:
                logger.warning("The run does not know these words: %s", first_few(unknown))

        size = 1 if len(sentences) == 1 else CHUNK
        rankings = []
        for start in range(0, len(sentences), size):
            ids = word_ids(sentences[start : start + size], vocabulary, self._pipeline.config)
            ids = np.pad(ids, ((0, size - len(ids)), (0, -ids.shape[1] % CHUNK)))
            chunk = Sentences.of(ids, np.zeros(size), vocabulary)
            rankings.append(self._rank(self._params, video._arrays, chunk))
        return [
            [Moment(*window) for window in windows(spans, scores, video._extent, video.duration)]
            for ranking in jax.device_get(rankings)
            for spans, scores in zip(*ranking, strict=True)
        ][: len(sentences)]
