"""A video's rows, read and prepared only when they are asked for, so length costs no memory."""

import contextlib
from pathlib import Path
from typing import Protocol

import numpy as np

from input_pipeline.features.recipe import Recipe
from whenwhat_core.io.paths import in_bucket

HELD_WHOLE = 2048  # a video of up to this many rows is read, and checked, at once


class Rows(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


class LazyRows:
    """The rows of one .npy file. Indices that are asked for together should lie near each other."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self._path, self._recipe = path, recipe
        self._count = len(self._mapped())
        self[np.zeros(1, int)]  # refuses a wrong width at once

    def _mapped(self) -> np.ndarray:
        """Anew for each read, since a map that stays open keeps the pages that it has touched."""
        return np.load(self._path, mmap_mode="r")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        first, last = (indices.min(), indices.max()) if indices.size else (0, 0)
        place = f"{self._path}, counting from row {first}" if first else self._path
        rows, _ = self._recipe.prepare([self._mapped()[first : last + 1]], [place], None)
        return rows[indices - first]


def is_long_array(path: Path) -> bool:
    if path.suffix == ".npy" and not in_bucket(path):
        with contextlib.suppress(OSError, ValueError, EOFError):  # `read_video` says what is wrong
            array = np.load(path, mmap_mode="r")
            return isinstance(array, np.ndarray) and array.ndim > 1 and len(array) > HELD_WHOLE
    return False
