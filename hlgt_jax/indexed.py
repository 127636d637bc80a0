"""A grounder together with the index of one collection."""

import functools
from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hlgt_jax.grounder import EncodedVideo, Grounder, Query
from hlgt_jax.search import Found, best_moments, passages_of, with_margins
from input_pipeline.features.collection import Collection, Prepared
from input_pipeline.features.index import Index, Snapshot
from whenwhat_core.errors import InputError

if TYPE_CHECKING:
    from input_pipeline.video.progress import Report


class Searchable:
    """One state of an index. A video is called by its number in `items`."""

    def __init__(self, snapshot: Snapshot, grounder: Grounder) -> None:
        self._snapshot, self._grounder = snapshot, grounder
        self.items, self.stored = snapshot.items, snapshot.stored
        columns = np.array([(s.start, s.rows, s.scale) for s in self.stored]).reshape(-1, 3)
        starts, lengths = columns[:, :2].T.astype(np.int64)
        # In the order of the rows on disk, so that a scan goes through them once.
        order = starts.argsort()
        passages = passages_of(lengths[order], cut=grounder.searches_passages)
        self._passages = passages = passages._replace(video=order[passages.video])
        self._scales = columns[passages.video, 2]
        self._edges = (np.column_stack(passages[1:]) + starts[passages.video, None]).ravel()

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {item.name: number for number, item in enumerate(self.items)}

    def encode(self, video: int, part: slice = slice(None)) -> EncodedVideo:
        stored = self.stored[video]
        rows = self._snapshot.rows[stored.start : stored.start + stored.rows][part]
        duration = stored.duration if len(rows) == stored.rows else None
        extent = stored.extent * len(rows) / stored.rows
        return self._grounder.encode_rows(Prepared(rows, extent, duration))

    def _moments(self, passage: int, query: Query) -> list[Found]:
        video, start, stop = (int(column[passage]) for column in self._passages)
        stored = self.stored[video]
        part, step = with_margins(start, stop, stored.rows), stored.extent / stored.rows
        moments = self._grounder.among_many(self.encode(video, part), query)
        offset, last = part.start * step, stored.duration or stored.extent
        return [
            Found(str(video), round(offset + a, 3), min(round(offset + b, 3), last), score)
            for a, b, score in moments
            if offset + b > start * step and offset + a < min(stop * step, last)
        ]

    def _shortlist(self, query: Query, names: Container[str] | None) -> Iterator[int]:
        products = np.append(self._snapshot.products(query.vector), 0)
        best = np.maximum.reduceat(products, self._edges)[::2] * self._scales
        for passage in np.argsort(-best):
            if names is None or self.items[self._passages.video[passage]].name in names:
                yield passage

    def search(
        self, query: Query, top: int, names: Container[str] | None, patience: float
    ) -> list[tuple[int, Found]]:
        """The best moments, each with its video's number."""
        passages = self._shortlist(query, names) if self.items else ()
        best = best_moments((self._moments(each, query) for each in passages), top, patience)
        return [(int(f.video), f._replace(video=self.items[int(f.video)].name)) for f in best]


class IndexedGrounder:
    def __init__(self, grounder: Grounder, folder: Path) -> None:
        self.grounder, self._index = grounder, Index(folder, grounder.index_contents)
        self._searchable = functools.lru_cache(1)(lambda snapshot: Searchable(snapshot, grounder))

    def current(self) -> Searchable:
        return self._searchable(self._index.snapshot())

    def update(self, collection: Collection, report: "Report", thorough: bool) -> list[InputError]:
        return self._index.update(collection, self.grounder.keys, report, thorough=thorough)
