"""Asking a run when a sentence happens."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import jax
import numpy as np

from hlgt_jax.events import by_peaks, by_presence, find_events
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model import EncodedVideos
from hlgt_jax.search import Found, distinct, smoothed
from hlgt_jax.serving.untrained import names_backbone, untrained
from hlgt_jax.training.calibration import BASE_RATE, EVENT_COEFFICIENTS, EVENTS
from hlgt_jax.training.dataset import moments_in_seconds
from hlgt_jax.training.experiment import TEXT, GroundingExperiment
from hlgt_jax.training.pairing import MatchScales, match_scales
from hlgt_jax.training.words import Words
from input_pipeline.batching.padding import ladder, round_up
from input_pipeline.config import as_paths
from input_pipeline.features.collection import Collection, Prepared, open_collection
from input_pipeline.features.prediction_input import Features, for_videos, read_video
from input_pipeline.features.recipe import unit_rows
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import absolute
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


class Query(NamedTuple):
    """A sentence, ready for any number of videos."""

    text: str
    sentence: Sentences  # a batch of one
    vector: np.ndarray  # to multiply with the videos' keys
    unknown: bool  # the run knows none of its words, so nothing can be found


@dataclasses.dataclass(frozen=True)
class EncodedVideo:
    """A video as one `Grounder` sees it, ready for any number of sentences."""

    duration: float
    _extent: float = dataclasses.field(repr=False)
    _rows: int = dataclasses.field(repr=False)
    _arrays: EncodedVideos = dataclasses.field(repr=False)
    _grounder: "Grounder" = dataclasses.field(repr=False)


class _Grounded(NamedTuple):
    """What the model makes of each sentence, or of one."""

    best: Any  # [2]
    spans: Any  # [C, 2]
    logits: Any  # [C]
    relevance: Any  # [T]
    presence: Any
    match: Any  # [T] cosines, where sentences and rows share a space


class Grounder:
    """Finds sentences in videos.

    >>> grounder = Grounder.load("runs/demo")
    >>> video = grounder.encode("runs/demo/data/videos/test-0.mp4")
    >>> start, end, score = grounder.ground(video, "the red circle grows")[0]
    """

    def __init__(self, experiment: GroundingExperiment, params: Params, name: str = "") -> None:
        self._experiment, self._params = experiment, jax.device_put(params)
        self._event_line = params.get(EVENTS, {}).get(EVENT_COEFFICIENTS)
        self._base_rate = float(params.get(EVENTS, {}).get("base_rate", [BASE_RATE])[0])
        task, self.recipe = experiment.task, experiment.recipes["features"]
        self._name, self._max_rows = name, experiment.config.model.max_rows
        self._has_vectors = task.has_presence_vectors
        self.patience = 3 if experiment.works_untrained else 30 if self._has_vectors else math.inf
        # The match means the same in any stretch of a video, so a long one is searched in parts.
        self.searches_passages = experiment.works_untrained and not self._max_rows

        def rank(params: Params, videos: EncodedVideos, sentences: Sentences) -> _Grounded:
            output = task.model.apply(params, videos, sentences, method="ground")
            ranking, match = task.rank([task], [params], [output]), None
            if sentences.embeddings is not None:
                match = output.proposals.cosines
            belief = task.distribution(params, output)
            return _Grounded(
                ranking.spans[:, 0], *belief, ranking.relevance, ranking.presence, match
            )

        self._encode = compiled(functools.partial(task.model.apply, method="encode"))
        self._rank = compiled(rank)
        self._keys = compiled(task.row_vectors)
        self._query = compiled(task.sentence_vectors)

    @classmethod
    def load(cls, run: str | Path) -> Self:
        """A run's folder or, with no training, the name of a backbone that has a text tower."""
        if names_backbone(run):
            return cls(*untrained(run))
        folder = RunFolder(run)
        return cls(GroundingExperiment.load(folder), load_weights(folder), absolute(folder.folder))

    def encode(
        self, features: Features, *, duration: float | None = None, video_id: str | None = None
    ) -> EncodedVideo:
        """Encodes a video file, or features: a time-by-width array, its file, or a list of streams.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        rows, extent = read_video(features, self.recipe, self._max_rows, duration, video_id)
        return self.encode_rows(Prepared(rows, extent, duration))

    def collection(self, paths: Sequence[Path], durations: Mapping[str, float]) -> Collection:
        return open_collection(paths, self.recipe, self._max_rows, durations)

    def encode_all(
        self, folder: str | Path, *, durations: Mapping[str, float] | None = None
    ) -> Iterator[tuple[str, EncodedVideo]]:
        """Each video of a folder of videos or of features, or of an HDF5 file, with its name.

        One that cannot be read is named in a warning. Keep `dict(...)` of this to search it again.
        """
        collection, errors = self.collection(as_paths(str(folder)), durations or {}), []
        for item, video in collection.read(collection.items):
            if isinstance(video, InputError):
                errors.append(video)
            else:
                yield item.name, self.encode_rows(video)
        if len(errors) == len(collection.items):
            raise [*errors, *collection.errors][0]

    def encode_rows(self, video: Prepared) -> EncodedVideo:
        rows, extent, duration = video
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
        """For each sentence, the best moments across videos that are encoded already.

        A `Library` finds the same through an index, which is faster for many.
        """
        queries, best = self.queries(sentences), [list[Found]() for _ in sentences]
        for name, video in videos.items() if isinstance(videos, Mapping) else videos:
            for found, query in zip(best, queries, strict=True):
                moments = [Found(name, *moment) for moment in self.among_many(video, query)]
                found[:] = distinct(found + moments, top)
        return best

    def queries(self, sentences: Sequence[str]) -> list[Query]:
        words, queries = self._words(sentences), []
        for index, length in enumerate(words.lengths):
            sentence = words.take(np.array([index]), round_up(length, CHUNK), np.zeros(1))
            vector = sentence.embeddings
            if vector is None:
                vector = (
                    self._query(self._params, sentence) if self._has_vectors else np.zeros((1, 1))
                )
            vector, unknown = np.asarray(vector, np.float32)[0], words.unknown[index]
            queries.append(Query(sentences[index], jax.device_put(sentence), vector, unknown))
        return queries

    def keys(self, video: Prepared) -> np.ndarray:
        """[T, K], for an index. Rows that share a space with sentences are their own keys."""
        if self._experiment.works_untrained:
            return smoothed(unit_rows(video.rows.astype(np.float32)))
        if not self._has_vectors:
            return np.zeros((len(video.rows), 1), np.float32)
        keys = self._keys(self._params, self.encode_rows(video)._arrays)
        return smoothed(np.asarray(keys)[0, : len(video.rows)])

    @property
    def index_name(self) -> str:
        """A backbone and the runs that start from it have the same keys, and share an index."""
        backbones = [stream.backbone for stream in self.recipe.streams]
        shared = backbones, for_videos(self.recipe).step
        return digest(shared if self._experiment.works_untrained else self._name)

    @functools.cached_property
    def index_contents(self) -> str:
        """Changes with whatever the rows and keys depend on."""
        recipe = for_videos(self.recipe)
        streams = [(s.weights or s.backbone, s.width) for s in recipe.streams]
        learned = [] if self._experiment.works_untrained else jax.tree.leaves(self._params)
        weights = [zlib.crc32(np.asarray(each).tobytes()) for each in learned]
        return digest(streams, recipe.step, recipe.normalize, self._max_rows or 0, weights)

    def among_many(self, video: EncodedVideo, query: Query) -> list[Moment]:
        """The video's moments, scored for a library, where most videos do not hold the sentence."""
        self._check_own(video)
        if query.unknown:
            return []
        (result,) = self._grounded(video, query.sentence, 1)
        if result.match is None:
            events = by_presence(*self._events(video, result), result.presence, self._base_rate)
        else:
            scale, threshold = self._lines.library
            logits = scale * (smoothed(result.match[: video._rows, None])[:, 0] - threshold)
            chances, shown = 1 / (1 + np.exp(-logits)), self._shown(video, result)
            events = by_peaks(result.spans, result.logits, chances, shown)
        return _moments(video, *events)

    @functools.cached_property
    def _lines(self) -> MatchScales:
        return match_scales(self._experiment.recipes[TEXT])

    def _shown(self, video: EncodedVideo, result: _Grounded) -> np.ndarray | None:
        if result.match is None:
            return None
        scale, threshold = self._lines.detection
        return scale * (result.match[: video._rows] - threshold)

    def _grounded(self, video: EncodedVideo, sentences: Sentences, count: int) -> list[_Grounded]:
        """For the first `count` sentences."""
        results = jax.device_get(self._rank(self._params, video._arrays, sentences))
        return [_Grounded(*(x if x is None else x[n] for x in results)) for n in range(count)]

    def _events(self, video: EncodedVideo, result: _Grounded) -> tuple[np.ndarray, np.ndarray]:
        relevance, shown = result.relevance[: video._rows], self._shown(video, result)
        return find_events(*result[:3], relevance, self._event_line, shown)

    def _check_own(self, video: EncodedVideo) -> None:
        if not isinstance(video, EncodedVideo) or video._grounder is not self:
            raise InputError("The video must be one that this Grounder's `encode` returned.")

    def _words(self, sentences: Sequence[str]) -> Words:
        if isinstance(sentences, str) or not sentences:
            raise InputError("Give a list of at least one sentence.")
        return self._experiment.typed_words(sentences)

    def _answers(self, video: EncodedVideo, words: Words) -> list[Answer]:
        self._check_own(video)
        count, padded = (
            len(words.lengths),
            ladder(video._rows, self._experiment.config.model.chapter),
        )
        size = CHUNK if count > FEW and padded * CHUNK <= self._experiment.config.pack.rows else 1
        places, length = np.arange(round_up(count, size)), round_up(words.lengths.max(), CHUNK)
        answers = []
        for chunk in np.where(places < count, places, -1).reshape(-1, size):
            sentences = words.take(chunk, length, np.zeros(size))
            results = self._grounded(video, sentences, (chunk >= 0).sum())
            answers += [self._answer(video, result) for result in results]
        return answers

    def _answer(self, video: EncodedVideo, result: _Grounded) -> Answer:
        moments = _moments(video, *self._events(video, result))
        times = (np.arange(video._rows) + 0.5) * video._extent / video._rows
        presence = round(float(result.presence), 6)
        return Answer(moments, presence, times, result.relevance[: video._rows])


def _moments(video: EncodedVideo, events: np.ndarray, scores: np.ndarray) -> list[Moment]:
    (moments,) = moments_in_seconds(events[None], scores[None], video._extent, video.duration)
    return [Moment(*each) for each in moments]
