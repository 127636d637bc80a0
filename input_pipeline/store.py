"""The prepared store: features read once into a float16 file that is memory-mapped."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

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
    fingerprint: str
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
    paths = [str(source.path.resolve()) for source in sources]
    folder = cache_folder() / "features" / digest(STORE_VERSION, paths, videos, recipe, max_rows)
    folder.mkdir(parents=True, exist_ok=True)
    index_file, rows_file = folder / "index.json", folder / "rows.f16"
    fingerprint = digest([source.fingerprint(videos) for source in sources])
    with filelock.FileLock(folder / "lock"):
        index = read_json(index_file, _Index) if index_file.exists() else None
        size = rows_file.stat().st_size if rows_file.exists() else 0
        if not (
            index
            and index.fingerprint == fingerprint
            and size == 2 * recipe.row_size * sum(index.lengths)
        ):
            # The index is written last, so a store that was cut short has none.
            index_file.unlink(missing_ok=True)
            index = _Index(fingerprint, *_write_rows(rows_file, sources, videos, recipe, max_rows))
            write_json(index_file, index)
        rows = np.asarray(np.memmap(rows_file, np.float16, "r")).reshape(-1, recipe.row_size)
    return Store(rows, index.lengths, index.source_rows)


def _write_rows(
    path: Path,
    sources: Sequence[FeatureSource],
    videos: Sequence[str],
    recipe: Recipe,
    max_rows: int | None,
) -> tuple[list[int], list[int]]:
    logger.info("Preparing the features of %s videos in %s", f"{len(videos):,}", path.parent)
    path.unlink(missing_ok=True)  # a run that has the old file mapped keeps it
    lengths, source_rows = [], []
    with path.open("wb") as file:
        for video in tqdm(videos, unit="video", leave=False, disable=None):
            arrays = [source.read(video) for source in sources]
            rows, count = recipe.prepare(arrays, [s.place(video) for s in sources], max_rows)
            file.write(rows.tobytes())
            lengths.append(len(rows))
            source_rows.append(count)
    return lengths, source_rows
