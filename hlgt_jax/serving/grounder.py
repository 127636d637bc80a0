"""Asking a run when a sentence happens in one video."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import jax
import numpy as np

from hlgt_jax.heads.formula import FormulaWeights
from hlgt_jax.heads.matching import formula_variables, formula_weights
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.serving.events import Event, Grounding, Limits, find_events, in_seconds, strength
from hlgt_jax.serving.untrained import names_backbone, untrained
from hlgt_jax.training.calibration import BASE_RATE, EVENT_COEFFICIENTS, EVENTS
from hlgt_jax.training.experiment import TEXT, GroundingExperiment
from hlgt_jax.training.pairing import MatchScales, match_scales
from hlgt_jax.training.words import Words
from input_pipeline.batching.padding import ladder, round_up
from input_pipeline.features.collection import Features, VideoRows, open_collection
from input_pipeline.features.recipe import unit_rows
from whenwhat_core.calibration import IDENTITY, sigmoid
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.task import Params
from whenwhat_core.windows import smooth

# To compile few shapes, sentences run one at a time, or CHUNK at a time if there are more than FEW
# and the video is short. Their words are padded to a multiple of CHUNK.
FEW, CHUNK = 8, 16
LEAST_SCORE = 0.1  # in one video, an occurrence with a lower score is not given


class Moment(NamedTuple):
    start: float  # seconds
    end: float
    score: float  # from 0 to 1

    @property
    def strength(self) -> str:
        """Strong, fair or weak."""
        return strength(self.score)


class Answer(NamedTuple):
    moments: list[Moment]  # each occurrence once, best first; empty if there is none
    presence: float  # the probability that the sentence happens in this video, from even odds
    times: np.ndarray  # the middle of each row, in seconds
    relevance: np.ndarray  # from 0 to 1, how well each row fits the sentence


class Query(NamedTuple):
    """A sentence, ready for any number of videos."""

    text: str
    sentence: Sentences  # a batch of one
    vector: np.ndarray  # its product with one of `Grounder.row_vectors` says how well that row fits
    unknown: bool  # the run knows none of its words, so nothing can be found


@dataclasses.dataclass(frozen=True)
class EncodedVideo:
    """A video as one `Grounder` sees it, ready for any number of sentences."""

    features: VideoRows = dataclasses.field(repr=False)
    encoding: Any = dataclasses.field(repr=False)
    grounder: "Grounder" = dataclasses.field(repr=False)

    @property
    def duration(self) -> float:
        return self.features.duration or self.features.extent

    def in_seconds(self, events: Sequence[Event]) -> list[Moment]:
        moments = (in_seconds(event, self.features.extent, self.duration) for event in events)
        return [Moment(*moment[:3]) for moment in moments if moment.start < moment.end]


class Grounder:
    """Finds sentences in videos.

    >>> grounder = Grounder.load("runs/demo")
    >>> video = grounder.encode("runs/demo/data/videos/test-0.mp4")
    >>> start, end, score = grounder.ground(video, "the red circle grows")[0]
    """

    def __init__(self, experiment: GroundingExperiment, params: Params, run: str = "") -> None:
        """`run` is the folder that they are from, if any."""
        self._experiment, self.params, self.run = experiment, jax.device_put(params), run
        self.recipe, self.max_rows = (
            experiment.recipes["features"],
            experiment.config.model.max_rows,
        )
        calibration = params.get(EVENTS, {})
        self._event_coefficients = calibration.get(EVENT_COEFFICIENTS, IDENTITY)
        # The share of videos in which a sentence happens.
        self.base_rate = float(calibration.get("base_rate", [BASE_RATE])[0])
        task = experiment.task
        # Where sentences and rows share a pretrained space, these turn their cosine into logits.
        self.scales: MatchScales | None = None
        if experiment.works_untrained:
            self.scales = match_scales(experiment.recipes[TEXT])
        self._formula = formula_weights(params) if self.scales else FormulaWeights()
        self.has_row_vectors = bool(self.scales) or task.has_presence_vectors

        def ground(params: Params, videos: Any, sentences: Sentences) -> tuple[Any, ...]:
            output = task.model.apply(params, videos, sentences, method="ground")
            ranking = task.rank([task], [params], [output])
            spans, logits = task.distribution(params, output)
            cosines = output.proposals.cosines if self.scales else None
            return ranking.spans[:, 0], spans, logits, ranking.presence, ranking.relevance, cosines

        self._encode = compiled(functools.partial(task.model.apply, method="encode"))
        self._ground = compiled(ground)
        self._row_vectors = compiled(task.row_vectors)
        self._sentence_vectors = compiled(task.sentence_vectors)

    @classmethod
    def load(cls, run: str | Path) -> Self:
        """A run's folder or, with no training, the name of a backbone that has a text tower."""
        if names_backbone(run):
            return cls(*untrained(run))
        folder = RunFolder(run)
        return cls(GroundingExperiment.load(folder), load_weights(folder), absolute(folder.folder))

    def with_terms(self, terms: np.ndarray) -> Self:
        """A copy whose formula has those weights. It shares the compiled programs."""
        other = copy.copy(self)
        other._formula = self._formula._replace(terms=terms)
        other.params = self.params | jax.device_put(formula_variables(other._formula))
        return other

    def formula_inputs(self, sentences: Sequence[str]) -> list[Sentences]:
        return [*map(self._experiment.embedded(sentences).for_formula, range(len(sentences)))]

    def encode(
        self, features: Features, *, duration: float | None = None, video_id: str | None = None
    ) -> EncodedVideo:
        """Encodes a video file, or features: a time-by-width array, its file, or a list of streams.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        wanted = [video_id] if video_id else []
        collection = open_collection(features, self.recipe, wanted=wanted, max_rows=self.max_rows)
        return self.encode_rows(collection.one(video_id, duration))

    def encode_all(
        self, folder: str | Path, *, durations: Mapping[str, float] | None = None
    ) -> Iterator[tuple[str, EncodedVideo]]:
        """Each video of a folder of videos or of features, or of an HDF5 file, with its name.

        One that cannot be read is named in a warning. Keep `dict(...)` of this to search it again.
        """
        collection = open_collection(
            str(folder), self.recipe, max_rows=self.max_rows, durations=durations
        )
        errors = []
        for name, video in collection.read(collection.names):
            if isinstance(video, InputError):
                errors.append(video)
            else:
                yield name, self.encode_rows(video)
        if len(errors) == len(collection.names):
            raise errors[0]

    def encode_rows(self, video: VideoRows) -> EncodedVideo:
        videos = Videos.pad([video.rows], [video.extent], self._padded_length(video))
        return EncodedVideo(video, self._encode(self.params, videos), self)

    def _padded_length(self, video: VideoRows) -> int:
        return ladder(len(video.rows), self._experiment.config.model.chapter)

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
        self.check_own(video)
        words = self._words(sentences)
        count, padded = len(words.lengths), self._padded_length(video.features)
        size = CHUNK if count > FEW and padded * CHUNK <= self._experiment.config.pack.rows else 1
        places, length = np.arange(round_up(count, size)), round_up(int(words.lengths.max()), CHUNK)
        rows = len(video.features.rows)
        times, answers = (np.arange(rows) + 0.5) * video.features.extent / rows, []
        for chunk in np.where(places < count, places, -1).reshape(-1, size):
            batch = words.take(chunk, length, np.zeros(size))
            for grounding in self.groundings(video, batch)[: (chunk >= 0).sum()]:
                moments = video.in_seconds(self.events(video, grounding, Limits(LEAST_SCORE)))
                presence = round(grounding.presence, 6)
                answers.append(Answer(moments, presence, times, grounding.relevance))
        return answers

    def groundings(self, video: EncodedVideo, sentences: Sentences) -> list[Grounding]:
        """What the model makes of each sentence of a batch."""
        arrays = jax.device_get(self._ground(self.params, video.encoding, sentences))
        (best, spans, logits, presence, relevance, cosines), rows = arrays, len(video.features.rows)
        groundings = []
        for n in range(len(best)):
            each = Grounding(best[n], spans[n], logits[n], float(presence[n]), relevance[n, :rows])
            if self.scales:
                scale, threshold = self.scales.score
                own = scale * (cosines[n, :rows] - threshold)
                relevance_logits = smooth(own) if self.scales.are_pictures else own
                each = each._replace(relevance=sigmoid(relevance_logits), row_logits=own)
            groundings.append(each)
        return groundings

    def events(self, video: EncodedVideo, grounding: Grounding, limits: Limits) -> list[Event]:
        has_learned = not np.array_equal(self._formula.terms, FormulaWeights().terms)
        grounding = grounding._replace(has_learned=has_learned)
        return find_events(grounding, video.features.extent, limits, self._event_coefficients)

    def queries(self, sentences: Sequence[str]) -> list[Query]:
        words, queries = self._words(sentences), []
        for index, length in enumerate(words.lengths):
            sentence = words.take(np.array([index]), round_up(length, CHUNK), np.zeros(1))
            vectors: Any = sentence.embeddings if self.scales else np.zeros((1, 1))
            if self.has_row_vectors and not self.scales:
                vectors = self._sentence_vectors(self.params, sentence)
            vector, unknown = np.asarray(vectors, np.float32)[0], words.unknown[index]
            if self._formula.adapter is not None:
                vector = vector @ self._formula.adapter
            queries.append(Query(sentences[index], jax.device_put(sentence), vector, unknown))
        return queries

    def row_vectors(self, video: VideoRows) -> np.ndarray:
        """[T, K], to be multiplied with a query's vector. Zeros for a head that has none."""
        if self.scales:
            return unit_rows(video.rows.astype(np.float32))
        if not self.has_row_vectors:
            return np.zeros((len(video.rows), 1), np.float32)
        vectors = self._row_vectors(self.params, self.encode_rows(video).encoding)
        return np.asarray(vectors, np.float32)[0, : len(video.rows)]

    def check_own(self, video: EncodedVideo) -> None:
        if not isinstance(video, EncodedVideo) or video.grounder is not self:
            raise InputError("The video must be one that this Grounder's `encode` returned.")

    def _words(self, sentences: Sequence[str]) -> Words:
        if isinstance(sentences, str) or not sentences:
            raise InputError("Give a list of at least one sentence.")
        return self._experiment.typed_words(sentences)
