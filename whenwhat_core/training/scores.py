"""Scores kept for each sentence or boundary, so that they can be split up and resampled."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Scores = dict[str, float]
RESAMPLES = 1000
# With fewer videos than this, a split supports neither an interval nor a calibration.
FEWEST_VIDEOS = 5


class ItemScores(NamedTuple):
    """Each metric's value for each labelled item. The metric is their mean, in percent."""

    values: dict[str, np.ndarray]  # NaN where a score does not apply
    videos: list[str]
    groups: dict[str, np.ndarray]  # masks, for scores by span length
    # For the calibration error: each best answer's score, and whether it was a hit.
    forecasts: tuple[np.ndarray, np.ndarray] | None = None
    # Each item's annotation and its prediction, which is None if there was none.
    items: Sequence[tuple[Any, Any]] = ()

    def scores(self, chosen: np.ndarray | slice = slice(None)) -> Scores:
        values = {name: each[chosen] for name, each in self.values.items()}
        known = {name: each[~np.isnan(each)] for name, each in values.items()}
        return {name: 100 * float(each.mean()) for name, each in known.items() if len(each)}

    def minus(self, other: "ItemScores") -> "ItemScores":
        """The differences on the same items, in the scores of both. Their intervals are paired."""
        names = [name for name in self.values if name in other.values]
        values = {n: np.subtract(self.values[n], other.values[n], dtype=float) for n in names}
        return ItemScores(values, self.videos, self.groups)

    def worst_first(self, name: str) -> list[tuple[Any, Any, Scores]]:
        """Each item's annotation, prediction and scores in percent, in the order of one score."""
        order = np.argsort(self.values[name], kind="stable")
        return [(self.items[i][0], self.items[i][1], self.scores(slice(i, i + 1))) for i in order]

    def intervals(self) -> dict[str, list[float]] | None:
        """95% intervals, from resampling whole videos. None if there are too few of them."""
        video = np.unique(self.videos, return_inverse=True)[1]
        count, rng = video.max() + 1, np.random.default_rng(0)
        if count < FEWEST_VIDEOS:
            return None
        values = np.array(list(self.values.values()), np.float64)
        sums, sizes = (
            np.array([np.bincount(video, row) for row in table])
            for table in (np.nan_to_num(values), ~np.isnan(values))
        )
        draws = (
            np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
        )
        means = [100 * sums @ draw / (sizes @ draw).clip(1) for draw in draws]
        bounds = np.percentile(means, [2.5, 97.5], axis=0).T.tolist()
        return dict(zip(self.values, bounds, strict=True))


def averaged(runs: Sequence[ItemScores]) -> ItemScores:
    """The mean of several runs' scores for the same items."""
    values = {name: np.mean([run.values[name] for run in runs], 0) for name in runs[0].values}
    return runs[0]._replace(values=values)


def spread(runs: Sequence[ItemScores]) -> Scores:
    """The standard deviation of several runs' scores."""
    each = [run.scores() for run in runs]
    return {name: statistics.stdev(scores[name] for scores in each) for name in each[0]}


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """The expected calibration error, over ten bins of equal width."""
    bins = (probabilities * 10).astype(int).clip(0, 9)
    return float(np.abs(np.bincount(bins, probabilities - outcomes)).sum() / len(bins))
