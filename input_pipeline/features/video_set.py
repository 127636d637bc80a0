"""A split's videos for one kind of feature: their prepared rows, and the seconds those cover."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from input_pipeline import audit
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.store import ArrayStore, Store
from whenwhat_core.errors import InputError


class VideoSet:
    """Videos are numbered in the order of their sorted ids."""

    def __init__(self, durations: Mapping[str, float | None], store: Store, recipe: Recipe) -> None:
        self.ids, self.recipe, self._store = sorted(durations), recipe, store
        rows = dict(zip(self.ids, self._store.source_rows.tolist(), strict=True))
        _check_step(recipe, rows, durations)
        self.extents = np.array([recipe.extent(rows[v], durations[v], v) for v in self.ids])
        if not recipe.step:
            _check_rates(self.ids, store.source_rows, self.extents)
        self.lengths = self._store.lengths
        self._shown = np.arange(len(self.ids))

    def take(self, video: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Those rows of a video, or all of them."""
        shown, length = self._store[self._shown[video]], self.lengths[video]
        if rows is None and isinstance(shown, np.ndarray) and len(shown) == length:
            return shown
        return shown[(np.arange(length) if rows is None else rows) * len(shown) // length]

    def by_row_number(self) -> tuple[Self, np.ndarray] | None:
        """The same videos with numbers in place of rows, and the rows, if one array has all."""
        if not isinstance(store := self._store, ArrayStore):
            return None
        numbered, numbers = copy.copy(self), np.arange(len(store.rows), dtype=np.int32)
        numbered._store = ArrayStore(numbers, store.lengths.tolist(), store.source_rows.tolist())
        return numbered, store.rows

    def shuffled(self) -> Self:
        """A control in which each video has another's features, stretched to its own length."""
        order = np.random.default_rng(0).permutation(len(self.ids))
        wrong = copy.copy(self)
        wrong._shown = np.roll(order, 1)[np.argsort(order)]
        return wrong


def _check_step(
    recipe: Recipe, rows: dict[str, int], durations: Mapping[str, float | None]
) -> None:
    odd = [video for video in rows if recipe.contradicts(rows[video], durations[video])]
    if not odd:
        return
    video, known = odd[0], sum(duration is not None for duration in durations.values())
    message = (
        f"A step of {recipe.step:g} s contradicts the durations of {len(odd):,} of {known:,} "
        f"videos: {video} has {rows[video]} rows and lasts {durations[video]:g} s."
    )
    if 2 * len(odd) > known:
        raise InputError(
            f"{message} Correct data.step, or give features with the run's step. "
            "Durations must be in seconds."
        )
    audit.note(f"videos whose rows, at {recipe.step:g} s each, miss their duration", odd)


def _check_rates(ids: list[str], rows: np.ndarray, seconds: np.ndarray) -> None:
    """Notes videos with an unusual number of rows a second, unless all have equally many rows."""
    expected = np.median(rows / seconds) * seconds
    odd = (np.maximum(rows, expected) > 3 * np.minimum(rows, expected) + 3) & (np.ptp(rows) > 0)
    audit.note(
        "videos with over three times more, or fewer, rows a second than is usual here",
        np.array(ids)[odd],
    )
