"""A split's videos for one kind of feature: their prepared rows, and the seconds those cover."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from input_pipeline.features import FeatureSource
from input_pipeline.recipe import Recipe
from input_pipeline.store import open_store
from whenwhat_core.errors import InputError, first_few

logger = logging.getLogger(__name__)


class VideoSet:
    """Videos are numbered in the order of their sorted ids."""

    def __init__(
        self,
        durations: Mapping[str, float | None],
        sources: Sequence[FeatureSource],
        recipe: Recipe,
        max_rows: int | None,
    ) -> None:
        self.ids, self.recipe = sorted(durations), recipe
        for video in self.ids:  # before the features are read, which may take minutes
            recipe.extent(0, durations[video], f"the video {video}")
        self._store = open_store(sources, self.ids, recipe, max_rows)
        rows = dict(zip(self.ids, self._store.source_rows.tolist(), strict=True))
        _check_step(recipe, rows, durations)
        self.extents = np.array([recipe.extent(rows[v], durations[v], v) for v in self.ids])
        self.lengths = self._store.lengths
        self._shown = np.arange(len(self.ids))

    def __getitem__(self, video: int) -> np.ndarray:
        rows, length = self._store[self._shown[video]], self.lengths[video]
        return rows if len(rows) == length else rows[np.arange(length) * len(rows) // length]

    def shuffled(self) -> Self:
        """The control: each video shows another's features, stretched to its own length."""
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
        raise InputError(f"{message} Correct data.step, or give features with the run's step.")
    logger.warning("%s Check the features of %s.", message, first_few(odd))
