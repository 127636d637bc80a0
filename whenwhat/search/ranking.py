"""The one search over many videos: keys shortlist the passages, and the grounder places the edges.

A passage is a whole video or, where the model allows it, a part of a long one.
"""

import copy
import functools
import math
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from hlgt_jax.serving.events import (
    Event,
    Grounding,
    Limits,
    events_at_peaks,
    in_seconds,
    same_occurrence,
    strength,
)
from hlgt_jax.serving.grounder import Grounder, Query
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.collection import DEFAULT_STEP, Collection, Item, VideoRows
from input_pipeline.features.progress import Report
from input_pipeline.features.recipe import unit_rows
from whenwhat.search.index import Index, Snapshot
from whenwhat.search.teaching import Teacher
from whenwhat_core.calibration import logit, sigmoid
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.windows import smooth

# A long video is shortlisted in passages of so many rows, each grounded with two margins.
PASSAGE, MARGIN = 128, 64
# A search stops once this many passages in a row have added nothing to its results. The pretrained
# match predicts a passage's score closely, and a trained head's vectors only roughly.
MATCH_PATIENCE, TRAINED_PATIENCE = 3, 30
# A row's likeness to an example has the logit scale x (cosine - threshold).
EXAMPLE_SCALE, EXAMPLE_THRESHOLD = 16.0, 0.8
# No model places the edges of such a moment. It stops at this drop in logits, or at this length.
EXAMPLE_DROP, EXAMPLE_SECONDS = 1.5, 15.0


class Found(NamedTuple):
    video: str  # its name
    start: float
    end: float
    score: float

    @property
    def strength(self) -> str:
        return strength(self.score)


class Request(NamedTuple):
    """What is searched for: a sentence, rows that are like an example, or both at once."""

    query: Query | None
    example: np.ndarray | None = None  # a row of features, of length 1
    limits: Limits = Limits(most=10)
    exhaustive: bool = False  # whether to ground every passage


class Hit(NamedTuple):
    """A moment in one of an index's items. Several, such as a video's tracks, may share a name."""

    video: str
    start: float
    end: float
    score: float
    peak: float
    version: str


class _Moment(Protocol):
    @property
    def video(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def score(self) -> float: ...


class Passages(NamedTuple):
    """Arrays with one element for each passage."""

    video: np.ndarray
    start: np.ndarray  # rows of that video
    stop: np.ndarray


def passages_of(lengths: np.ndarray, *, cut: bool) -> Passages:
    """Of videos with those numbers of rows. Without `cut`, each video is one passage."""
    is_long = cut & (lengths > PASSAGE + 2 * MARGIN)
    counts = np.where(is_long, -(-lengths // PASSAGE), 1)
    video = np.arange(len(lengths)).repeat(counts)
    start = PASSAGE * (np.arange(len(video)) - (counts.cumsum() - counts)[video])
    whole = lengths[video]
    stop = np.where(is_long[video], np.minimum(start + PASSAGE, whole), whole)
    return Passages(video, start, stop)


def with_margins(start: int, stop: int, rows: int) -> slice:
    """The rows to ground for a passage. At a video's end, the other margin is wider."""
    size = min(max(stop - start, PASSAGE + 2 * MARGIN), rows)
    first = min(max(start - MARGIN, 0), rows - size)
    return slice(first, first + size)


def keys_of(grounder: Grounder, video: VideoRows) -> np.ndarray:
    """[T, K]: what an index holds for a video, beside its rows."""
    vectors = grounder.row_vectors(video)
    is_speech = grounder.scales and not grounder.scales.are_pictures
    return vectors if is_speech else smooth(vectors, axis=0)


def distinct[Ranked: _Moment](moments: Iterable[Ranked], top: float) -> list[Ranked]:
    """The best first, without those that are of the same occurrence as a better one."""
    best: list[Ranked] = []
    for each in sorted(moments, key=lambda moment: -moment.score):
        span = np.array([[each.start, each.end]])
        better = (np.array([other.start, other.end]) for other in best if other.video == each.video)
        if len(best) < top and not any(same_occurrence(span, other) for other in better):
            best.append(each)
    return best


def best_moments[Ranked: _Moment](
    passages: Iterable[Callable[[Limits], list[Ranked]]], limits: Limits, patience: float
) -> list[Ranked]:
    """The best distinct moments. Each passage gives its own, and the likeliest passage comes first.

    It stops once `patience` passages in a row have had no moment that scores among the best. One
    that only repeats a better moment, as a video's second track does, is no reason to stop.
    """
    best, fruitless = list[Ranked](), 0
    for moments_of in passages:
        if len(best) == limits.most:
            limits = limits._replace(least=best[-1].score + 1e-6)
        moments = moments_of(limits)
        best, fruitless = distinct(best + moments, limits.most), 0 if moments else fruitless + 1
        if fruitless >= patience:
            break
    return best


def _chance_in_video(grounder: Grounder, grounding: Grounding) -> float:
    """A trained head's scores hold within one video, and most of a library's lack the sentence."""
    odds = grounding.presence / max(1 - grounding.presence, 1e-9)  # which started from even
    return 1.0 if grounder.scales else max(min(grounder.base_rate * odds, 1), 1e-4)


def _example_logits(cosines: np.ndarray) -> np.ndarray:
    return EXAMPLE_SCALE * (cosines - EXAMPLE_THRESHOLD)


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The score of matching two things, from the score of each."""
    return np.sqrt(first * second)


def find_in_rows(
    grounder: Grounder, video: VideoRows, request: Request
) -> tuple[list[Event], np.ndarray]:
    """The events in a video or a passage, and the score [T] of each row, as a library has them."""
    (query, example, limits, _), grounding, chance = request, None, 1.0
    if query:
        encoded = grounder.encode_rows(video)
        (grounding,) = grounder.groundings(encoded, query.sentence)
        chance = _chance_in_video(grounder, grounding)
        if example is None:
            events = grounder.events(
                encoded, grounding, limits._replace(least=limits.least / chance)
            )
            return [
                e._replace(score=e.score * chance) for e in events
            ], grounding.relevance * chance
    assert example is not None
    scores = sigmoid(_example_logits(unit_rows(video.rows.astype(np.float32)) @ example))
    if grounding and grounding.row_logits is not None:
        scores = _both(scores, sigmoid(grounding.row_logits))
    elif grounding:
        scores = _both(scores, grounding.relevance * chance)
    limits = limits._replace(longest=min(limits.longest, EXAMPLE_SECONDS))
    row_logits = logit(scores.clip(1e-30, 1 - 1e-7))
    return events_at_peaks(row_logits, scores, video.extent, limits, far_below=EXAMPLE_DROP), scores


class Ranker:
    """Searches one state of an index."""

    def __init__(self, grounder: Grounder, snapshot: Snapshot) -> None:
        self.grounder, self.snapshot = grounder, snapshot
        columns = np.array([(s.start, s.rows, s.scale) for s in snapshot.segments]).reshape(-1, 3)
        starts, lengths = columns[:, :2].T.astype(np.int64)
        # In the order of the rows on disk, so that a scan goes through them once.
        order = starts.argsort(kind="stable")
        # The match means the same in any part of a video, so a long one can be grounded in parts.
        passages = passages_of(lengths[order], cut=bool(grounder.scales and not grounder.max_rows))
        self._passages = passages = passages._replace(video=order[passages.video])
        self._scales = columns[passages.video, 2]
        self._edges = (np.column_stack(passages[1:]) + starts[passages.video, None]).ravel()

    def search(self, request: Request, names: Container[str] | None = None) -> list[Hit]:
        """The best moments in all videos, or in those that are named."""
        query, grounder = request.query, self.grounder
        if (query and query.unknown) or not self.snapshot.items:
            return []
        patience: float = TRAINED_PATIENCE if query and not grounder.scales else MATCH_PATIENCE
        if request.exhaustive or (request.example is None and not grounder.has_row_vectors):
            patience = math.inf
        passages = (
            functools.partial(self._moments, passage, request)
            for passage in np.argsort(-self._promise(request), kind="stable")
            if names is None or self.snapshot.items[self._passages.video[passage]].name in names
        )
        return best_moments(passages, request.limits, patience)

    def _promise(self, request: Request) -> np.ndarray:
        """For each passage, a number that grows with how well its best row matches."""

        def best(values: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(np.pad(values, (0, 1)), self._edges)[::2]

        query, scales = request.query, self.grounder.scales
        if request.example is None:
            assert query
            return best(self.snapshot.products(query.vector)) * self._scales
        scores = sigmoid(_example_logits(self.snapshot.cosines(request.example)))
        if query and scales:
            scale, threshold = scales.score
            scores = _both(
                scores, sigmoid(scale * (self.snapshot.cosines(query.vector) - threshold))
            )
        return best(scores)

    def _moments(self, passage: int, request: Request, limits: Limits) -> list[Hit]:
        video, start, stop = (int(column[passage]) for column in self._passages)
        (name, _, version), segment = self.snapshot.items[video], self.snapshot.segments[video]
        part, step = with_margins(start, stop, segment.rows), segment.extent / segment.rows
        rows = self.snapshot.video(video, part)
        events, _ = find_in_rows(self.grounder, rows, request._replace(limits=limits))
        duration = segment.duration or segment.extent
        timed = (in_seconds(event, rows.extent, duration, part.start * step) for event in events)
        # An event that peaks in a margin is left to the passage that has that row.
        return [
            Hit(name, *event, version)
            for event in timed
            if start * step <= event.peak < stop * step and event.start < event.end
        ]


def _step(grounder: Grounder) -> float:
    return DEFAULT_STEP if grounder.recipe.any_step else grounder.recipe.step


def model_name(grounder: Grounder) -> str:
    """A backbone and the runs that start from it have the same keys, and so share an index."""
    backbones = [
        stream.backbone + "+words" * bool(stream.word_columns) for stream in grounder.recipe.streams
    ]
    return digest((backbones, _step(grounder)) if grounder.scales else grounder.run)


def _model_digest(grounder: Grounder) -> str:
    """Changes with whatever the rows and keys depend on."""
    streams = [(each.weights or each.backbone, each.width) for each in grounder.recipe.streams]
    learned = [] if grounder.scales else jax.tree.leaves(grounder.params)
    weights = [zlib.crc32(np.asarray(each).tobytes()) for each in learned]
    return digest(
        streams, _step(grounder), grounder.recipe.normalize, grounder.max_rows or 0, weights
    )


class _NamedVideos:
    """A collection for an index, in which moments are to be found under other names."""

    def __init__(self, collection: Collection, rename: Callable[[str], str]) -> None:
        self._collection = collection
        self._names = {
            each._replace(name=rename(each.name)): each.name for each in collection.items
        }
        self.items = [*self._names]

    def read(
        self, items: Sequence[Item], report: Report
    ) -> Iterator[tuple[Item, VideoRows | InputError]]:
        wanted = {self._names[item]: item for item in items}
        return ((wanted[name], video) for name, video in self._collection.read([*wanted], report))

    def duration(self, item: Item) -> float | None:
        return self._collection.duration(self._names[item])


class Searcher:
    """A grounder with its index of one library."""

    def __init__(self, grounder: Grounder, index_name: str) -> None:
        self.grounder, self._index = grounder, Index(index_name, _model_digest(grounder))
        self._ranker = functools.lru_cache(1)(functools.partial(Ranker, grounder))
        self._teacher = Teacher(grounder, PASSAGE + 2 * MARGIN)

    def ranker(self, labels: Sequence[Sentence] = ()) -> Ranker:
        """For the index as it stands, with what it can learn from the labels."""
        ranker = copy.copy(self._ranker(self._index.snapshot()))
        ranker.grounder = self._teacher.taught(ranker.snapshot, labels)
        return ranker

    def update(
        self,
        collection: Collection,
        report: Report,
        thorough: bool,
        rename: Callable[[str], str] = str,
    ) -> list[InputError]:
        videos, keys = _NamedVideos(collection, rename), functools.partial(keys_of, self.grounder)
        return self._index.update(videos, keys, report, thorough=thorough)
