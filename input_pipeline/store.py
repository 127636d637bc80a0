"""The prepared store: features read once into a float16 file that is memory-mapped."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

import filelock
import numpy as np
from tqdm import tqdm

from input_pipeline.features import FeatureSource
from input_pipeline.recipe import Recipe
from whenwhat_core.files import cache_folder, digest, read_json, write_json

logger = logging.getLogger(__name__)

# Part of a store's name, so a store of another version is rebuilt and never misread.
STORE_VERSION = 1


@dataclasses.dataclass(frozen=True)
class _Index:
    fingerprint: str | None
    lengths: list[int]
    source_rows: list[int]


class Store:
    """The prepared rows of a list of videos, by their place in that list."""

    def __init__(
        self, rows: np.ndarray, lengths: Sequence[int], source_rows: Sequence[int]
    ) -> None:
        self._rows = rows
        self._starts = np.cumsum([0, *lengths])
        self.lengths = np.asarray(lengths)
        self.source_rows = np.asarray(source_rows)  # before any rows were merged

    def __getitem__(self, video: int) -> np.ndarray:
        return self._rows[self._starts[video] : self._starts[video + 1]]


def open_store(
    sources: Sequence[FeatureSource], videos: Sequence[str], recipe: Recipe, max_rows: int | None
) -> Store:
    """Maps the videos' store, building it first if it is missing or its sources have changed."""
    for source in sources:
        source.require(videos)

    def prepared() -> Iterator[tuple[np.ndarray, int]]:
        for video in videos:
            arrays = [source.read(video) for source in sources]
            yield recipe.prepare(arrays, [source.place(video) for source in sources], max_rows)

    name = digest([str(source.path.resolve()) for source in sources], videos, recipe, max_rows)
    fingerprint = digest([source.fingerprint(videos) for source in sources])
    return cached_store(name, fingerprint, recipe, len(videos), prepared)


def cached_store(
    name: str,
    fingerprint: str,
    recipe: Recipe,
    count: int,
    prepared: Callable[[], Iterator[tuple[np.ndarray, int]]],
) -> Store:
    """The store of that name, rebuilt from `prepared()` unless it has the fingerprint."""
    folder = cache_folder() / "features" / f"{STORE_VERSION}-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    index_file, rows_file = folder / "index.json", folder / "rows.f16"
    with filelock.FileLock(folder / "lock"):
        index = read_json(index_file, _Index) if index_file.exists() else _Index(None, [], [])
        size = rows_file.stat().st_size if rows_file.exists() else 0
        if index.fingerprint != fingerprint or size != 2 * recipe.row_size * sum(index.lengths):
            logger.info("Preparing %s arrays of features in %s", f"{count:,}", folder)
            # The index is written last, so a store that was cut short has none. A run that has
            # the old rows mapped keeps them.
            index_file.unlink(missing_ok=True)
            rows_file.unlink(missing_ok=True)
            index = _Index(fingerprint, [], [])
            with rows_file.open("wb") as file:
                for rows, source_rows in tqdm(prepared(), total=count, leave=False, disable=None):
                    file.write(rows.tobytes())
                    index.lengths.append(len(rows))
                    index.source_rows.append(source_rows)
            write_json(index_file, index)
        rows = np.asarray(np.memmap(rows_file, np.float16, "r")).reshape(-1, recipe.row_size)
    return Store(rows, index.lengths, index.source_rows)
