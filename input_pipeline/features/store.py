"""The prepared store: features read once into a float16 file that is memory-mapped."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import filelock
import numpy as np
from tqdm import tqdm

from input_pipeline import audit
from input_pipeline.features.collection import Collection
from input_pipeline.features.recipe import Recipe
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import STORES, Lease, record_use
from whenwhat_core.io.files import digest, read_json, sync, write_json, writing
from whenwhat_core.io.paths import real
from whenwhat_core.io.threads import prefetch, reading_threads

logger = logging.getLogger(__name__)

# Part of a store's name, so a store of another version is rebuilt and never misread.
STORE_VERSION = 1


class Store(Protocol):
    """The prepared rows of a list of videos, by their place in that list."""

    lengths: np.ndarray
    source_rows: np.ndarray  # before any rows were merged

    def __getitem__(self, video: int) -> Any: ...


class ArrayStore:
    def __init__(
        self,
        rows: np.ndarray,
        lengths: Sequence[int],
        source_rows: Sequence[int],
        lease: Lease | None = None,
    ) -> None:
        self.rows, self._lease = rows, lease
        self._starts = np.cumsum([0, *lengths])
        self.lengths, self.source_rows = np.asarray(lengths), np.asarray(source_rows)

    def __getitem__(self, video: int) -> np.ndarray:
        return self.rows[self._starts[video] : self._starts[video + 1]]


@dataclasses.dataclass(frozen=True)
class StoreLayout:
    """Where each array lies in a store, and what was noticed while they were prepared."""

    fingerprint: str | None = None
    lengths: list[int] = dataclasses.field(default_factory=list)
    source_rows: list[int] = dataclasses.field(default_factory=list)
    findings: audit.Findings = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Contents:
    """What a store should hold."""

    name: str
    fingerprint: str  # changes when the sources do
    count: int  # of videos or sentences
    recipe: Recipe
    # Yields what `Recipe.prepare` returns, and adds to the findings that it is given.
    prepare: Callable[[audit.Findings], Iterable[tuple[np.ndarray, int]]]

    def arrays(self, layout: StoreLayout, place: object) -> Iterator[np.ndarray]:
        """Yields each array of rows, and records its length in the layout."""
        logger.info("Preparing %s arrays of features in %s", f"{self.count:,}", place)
        prepared = self.prepare(layout.findings)
        for rows, source_rows in tqdm(prepared, total=self.count, leave=False, disable=None):
            layout.lengths.append(len(rows))
            layout.source_rows.append(source_rows)
            yield rows


def _in_threads[T](jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[Callable[[], T]]:
    """The same jobs, started only a few ahead, since each holds a whole video in memory."""
    with ThreadPoolExecutor(threads) as pool:
        yield from prefetch((pool.submit(job).result for job in jobs), threads)


def feature_contents(collection: Collection, videos: Sequence[str]) -> Contents:
    """The rows of those videos, whose features must have been made."""
    sources, recipe = collection.sources, collection.recipe
    for source in sources:
        source.require(videos)

    def prepare(findings: audit.Findings) -> Iterator[tuple[np.ndarray, int]]:
        errors = []
        jobs: Iterable[Any] = (functools.partial(collection.prepare, video) for video in videos)
        if (threads := max(reading_threads(each.path, recipe.row_size) for each in sources)) > 1:
            jobs = _in_threads(jobs, threads)
        for video, job in zip(videos, jobs, strict=True):
            try:
                rows, count, is_cut = job()
            except InputError as error:  # carry on, to report every bad video at once
                errors.append(str(error))
                continue
            if is_cut:
                what = "videos whose streams differ in length, cut to the shortest"
                findings.setdefault(what, []).append(video)
            if not (recipe.regions or rows[0].any() or rows.any()):
                findings.setdefault("videos whose features are all zero", []).append(video)
            yield rows, count
        if errors[1:]:
            audit.note("unusable features", errors)
        if errors:
            others = f" {len(errors) - 1:,} more videos are unusable." if errors[1:] else ""
            raise InputError(errors[0] + others)

    paths = [ascii(str(real(source.path))) for source in sources]
    name = digest(paths, videos, recipe, collection.max_rows)
    fingerprint = digest([source.versions(videos) for source in sources])
    return Contents(name, fingerprint, len(videos), recipe, prepare)


def _build(contents: Contents, rows_file: Path, layout_file: Path) -> StoreLayout:
    """The layout is written last, so a store that was cut short has none."""
    layout_file.unlink(missing_ok=True)
    rows_file.unlink(missing_ok=True)  # not overwritten, so a run that has mapped it keeps its rows
    layout = StoreLayout(contents.fingerprint)
    try:
        for rows in contents.arrays(layout, rows_file.parent):
            with writing(rows_file), rows_file.open("ab") as file:
                file.write(rows.tobytes())
        sync(rows_file)
        write_json(layout_file, layout)
    except BaseException:
        rows_file.unlink(missing_ok=True)
        raise
    return layout


def mapped_store(contents: Contents) -> ArrayStore:
    """Maps the store, building it first if it is missing or its sources have changed."""
    folder = STORES.folder / f"{STORE_VERSION}-{contents.name}"
    layout_file, rows_file = folder / "index.json", folder / "rows.f16"
    width = contents.recipe.row_size
    lease = Lease(folder)
    with filelock.FileLock(folder / "lock"):
        layout = StoreLayout()
        with contextlib.suppress(FileNotFoundError, InputError):  # a damaged store is made again
            layout = read_json(layout_file, StoreLayout)
        size = rows_file.stat().st_size if rows_file.exists() else 0
        if layout.fingerprint != contents.fingerprint or size != 2 * width * sum(layout.lengths):
            layout = _build(contents, rows_file, layout_file)
        rows = np.asarray(np.memmap(rows_file, np.float16, "r")).reshape(-1, width)
    record_use([folder])
    audit.note_all(layout.findings)
    return ArrayStore(rows, layout.lengths, layout.source_rows, lease)
