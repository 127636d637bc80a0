"""The prepared store: features read once into a float16 file that is memory-mapped."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

import filelock
import numpy as np
from tqdm import tqdm

from input_pipeline import audit
from input_pipeline.features.readers import FeatureSource
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.retention import keeping
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import STORES, Lease
from whenwhat_core.io.files import digest, read_json, write_json, writing
from whenwhat_core.io.paths import in_bucket, real
from whenwhat_core.io.prefetch import prefetch
from whenwhat_core.io.threads import MOST_THREADS, usable_cores

logger = logging.getLogger(__name__)

# Part of a store's name, so a store of another version is rebuilt and never misread.
STORE_VERSION = 1
# Narrower rows are prepared in one thread: their time goes to Python code, which holds the GIL.
THREADED_WIDTH = 1024

T = TypeVar("T")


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
class Index:
    fingerprint: str | None = None
    lengths: list[int] = dataclasses.field(default_factory=list)
    source_rows: list[int] = dataclasses.field(default_factory=list)
    findings: audit.Findings = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Contents:
    """What a store should hold."""

    name: str
    fingerprint: str  # changes when the sources do
    family: str  # shared by the stores of one source that are prepared in one way
    members: Sequence[str]  # the videos or sentences, in order
    recipe: Recipe
    # Yields what `Recipe.prepare` returns, and adds to the findings that it is given.
    prepare: Callable[[audit.Findings], Iterable[tuple[np.ndarray, int]]]

    def arrays(self, index: Index, place: object) -> Iterator[np.ndarray]:
        """Yields each array of rows, and records its length in the index."""
        count = len(self.members)
        logger.info("Preparing %s arrays of features in %s", f"{count:,}", place)
        prepared = self.prepare(index.findings)
        for rows, source_rows in tqdm(prepared, total=count, leave=False, disable=None):
            index.lengths.append(len(rows))
            index.source_rows.append(source_rows)
            yield rows


def _in_threads(jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[Callable[[], T]]:
    """The same jobs, started only a few ahead, since each holds a whole video in memory."""
    with ThreadPoolExecutor(threads) as pool:
        yield from prefetch((pool.submit(job).result for job in jobs), threads)


def feature_contents(
    sources: Sequence[FeatureSource], videos: Sequence[str], recipe: Recipe, max_rows: int | None
) -> Contents:
    for source in sources:
        source.require(videos)

    def prepare_one(video: str) -> tuple[np.ndarray, int, int]:
        arrays = [source.read(video, regions=recipe.regions > 0) for source in sources]
        rows, count = recipe.prepare(arrays, [s.place(video) for s in sources], max_rows)
        return rows, count, max(map(len, arrays))

    def prepare(findings: audit.Findings) -> Iterator[tuple[np.ndarray, int]]:
        errors = []
        jobs: Iterable[Any] = (functools.partial(prepare_one, video) for video in videos)
        if any(in_bucket(source.path) for source in sources):  # where the time goes to waiting
            jobs = _in_threads(jobs, MOST_THREADS)
        elif recipe.row_size >= THREADED_WIDTH:
            jobs = _in_threads(jobs, min(usable_cores(), 4))
        for video, job in zip(videos, jobs, strict=True):
            try:
                rows, count, longest = job()
            except InputError as error:  # carry on, to report every bad video at once
                errors.append(str(error))
                continue
            if longest > count:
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
    # Not the backbone or its weights, so that a store of earlier weights is superseded.
    family = digest(paths, recipe.step, recipe.normalize, recipe.regions, max_rows)
    fingerprint = digest([source.fingerprint(videos) for source in sources])
    return Contents(digest(family, videos, recipe), fingerprint, family, videos, recipe, prepare)


def _build(contents: Contents, rows_file: Path, index_file: Path) -> Index:
    """The index is written last, so a store that was cut short has none."""
    index_file.unlink(missing_ok=True)
    rows_file.unlink(missing_ok=True)  # not overwritten, so a run that has mapped it keeps its rows
    index = Index(contents.fingerprint)
    try:
        for rows in contents.arrays(index, rows_file.parent):
            with writing(rows_file), rows_file.open("ab") as file:
                file.write(rows.tobytes())
        write_json(index_file, index)
    except BaseException:
        rows_file.unlink(missing_ok=True)
        raise
    return index


def mapped_store(contents: Contents) -> ArrayStore:
    """Maps the store, building it first if it is missing or its sources have changed."""
    folder = STORES.folder / f"{STORE_VERSION}-{contents.name}"
    index_file, rows_file = folder / "index.json", folder / "rows.f16"
    width = contents.recipe.row_size
    with (
        keeping(STORES, folder, contents.family, contents.members) as lease,
        filelock.FileLock(folder / "lock"),
    ):
        index = read_json(index_file, Index) if index_file.exists() else Index()
        size = rows_file.stat().st_size if rows_file.exists() else 0
        if index.fingerprint != contents.fingerprint or size != 2 * width * sum(index.lengths):
            index = _build(contents, rows_file, index_file)
        rows = np.asarray(np.memmap(rows_file, np.float16, "r")).reshape(-1, width)
    audit.note_all(index.findings)
    return ArrayStore(rows, index.lengths, index.source_rows, lease)
