"""The one search over many videos: keys shortlist the passages, and the grounder places the edges.

A passage is a whole video or, where the model allows it, a part of a long one.
"""

import functools
import math
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from hlgt_jax.serving.events import Grounding, events_at_peaks, find_events, same_occurrence
from hlgt_jax.serving.grounder import Grounder, Query
from input_pipeline.features.collection import DEFAULT_STEP, Collection, Item, VideoRows
from input_pipeline.features.progress import Report
from whenwhat.search.index import Index, Snapshot
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.windows import smooth

LEAST_SCORE = 0.02  # a moment with a lower score is not given
# A long video is shortlisted in passages of so many rows, each grounded with two margins.
PASSAGE, MARGIN = 128, 64
# A search stops once this many passages in a row have added nothing to its results. The pretrained
# match predicts a passage's score closely, and a trained head's vectors only roughly.
MATCH_PATIENCE, TRAINED_PATIENCE = 3, 30


class Found(NamedTuple):
    video: str  # its name
    start: float
    end: float
    score: float


class Hit(NamedTuple):
    """A moment in one of an index's items. Several, such as a video's tracks, may share a name."""

    video: str
    start: float
    end: float
    score: float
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


Ranked = TypeVar("Ranked", bound=_Moment)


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
    stop = np.where(is_long[video], np.minimum(start + PASSAGE, lengths[video]), lengths[video])
    return Passages(video, start, stop)


def with_margins(start: int, stop: int, rows: int) -> slice:
    """The rows to ground for a passage. At a video's end, the other margin is wider."""
    size = min(max(stop - start, PASSAGE + 2 * MARGIN), rows)
    first = min(max(start - MARGIN, 0), rows - size)
    return slice(first, first + size)


def keys_of(grounder: Grounder, video: VideoRows) -> np.ndarray:
    """[T, K]: what an index holds for a video, beside its rows."""
    return smooth(grounder.row_vectors(video), axis=0)


def distinct(moments: Iterable[Ranked], top: int) -> list[Ranked]:
    """The best first, without those that are of the same occurrence as a better one."""
    best: list[Ranked] = []
    for each in sorted(moments, key=lambda moment: -moment.score):
        span = np.array([[each.start, each.end]])
        better = (np.array([other.start, other.end]) for other in best if other.video == each.video)
        if len(best) < top and not any(same_occurrence(span, other) for other in better):
            best.append(each)
    return best


def best_moments(shortlist: Iterable[list[Ranked]], top: int, patience: float) -> list[Ranked]:
    """The best distinct moments, from those of each passage, with the likeliest passage first.

    It stops once `patience` passages in a row have had no moment that scores among the best. One
    that only repeats a better moment, as a video's second track does, is no reason to stop.
    """
    best, fruitless = list[Ranked](), 0
    for moments in shortlist:
        least = best[-1].score if len(best) == top else 0
        fruitless = 0 if any(each.score > least for each in moments) else fruitless + 1
        best = distinct(best + moments, top)
        if fruitless >= patience:
            break
    return best


def events_in_library(grounder: Grounder, grounding: Grounding) -> tuple[np.ndarray, np.ndarray]:
    """A passage's events, with scores that allow for most videos not holding the sentence."""
    if grounder.scales and grounding.cosines is not None:
        scale, threshold = grounder.scales.library
        logits = scale * (smooth(grounding.cosines) - threshold)
        return events_at_peaks(grounding, 1 / (1 + np.exp(-logits)), LEAST_SCORE)
    events, scores = find_events(grounding, grounder.event_coefficients)
    odds = grounding.presence / max(1 - grounding.presence, 1e-9)  # which started from even
    scores = scores * min(grounder.base_rate * odds, 1)
    return events[scores >= LEAST_SCORE], scores[scores >= LEAST_SCORE]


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

    def search(
        self,
        query: Query,
        top: int,
        names: Container[str] | None = None,
        *,
        exhaustive: bool = False,
    ) -> list[Hit]:
        """The best moments in all videos, or in those that are named."""
        if query.unknown or not self.snapshot.items:
            return []
        patience: float = MATCH_PATIENCE if self.grounder.scales else TRAINED_PATIENCE
        if exhaustive or not self.grounder.has_row_vectors:
            patience = math.inf
        shortlist = (self._moments(each, query) for each in self._shortlist(query, names))
        return best_moments(shortlist, top, patience)

    def _shortlist(self, query: Query, names: Container[str] | None) -> Iterator[int]:
        """The passages, in the order of their best keys."""
        products = np.append(self.snapshot.products(query.vector), 0)
        best = np.maximum.reduceat(products, self._edges)[::2] * self._scales
        for passage in np.argsort(-best, kind="stable"):
            if names is None or self.snapshot.items[self._passages.video[passage]].name in names:
                yield passage

    def _moments(self, passage: int, query: Query) -> list[Hit]:
        video, start, stop = (int(column[passage]) for column in self._passages)
        (name, _, version), segment = self.snapshot.items[video], self.snapshot.segments[video]
        part, step = with_margins(start, stop, segment.rows), segment.extent / segment.rows
        encoded = self.grounder.encode_rows(self.snapshot.video(video, part))
        (grounding,) = self.grounder.groundings(encoded, query.sentence)
        offset, last = part.start * step, segment.duration or segment.extent
        return [
            Hit(name, round(offset + a, 3), round(min(offset + b, last), 3), score, version)
            for a, b, score in encoded.moments(*events_in_library(self.grounder, grounding))
            if offset + b > start * step and offset + a < min(stop * step, last)
        ]


def _step(grounder: Grounder) -> float:
    return DEFAULT_STEP if grounder.recipe.any_step else grounder.recipe.step


def model_name(grounder: Grounder) -> str:
    """A backbone and the runs that start from it have the same keys, and so share an index."""
    backbones = [stream.backbone for stream in grounder.recipe.streams]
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

    def ranker(self) -> Ranker:
        """For the index as it stands."""
        return self._ranker(self._index.snapshot())

    def update(
        self,
        collection: Collection,
        report: Report,
        thorough: bool,
        rename: Callable[[str], str] = str,
    ) -> list[InputError]:
        videos, keys = _NamedVideos(collection, rename), functools.partial(keys_of, self.grounder)
        return self._index.update(videos, keys, report, thorough=thorough)
