"""Scores kept for each sentence or boundary, so that they can be split up and resampled."""

from collections.abc import Sequence
from typing import NamedTuple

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

    def scores(self, chosen: np.ndarray | slice = slice(None)) -> Scores:
        values = {name: each[chosen] for name, each in self.values.items()}
        known = {name: each[~np.isnan(each)] for name, each in values.items()}
        return {name: 100 * float(each.mean()) for name, each in known.items() if len(each)}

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


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """The expected calibration error, over ten bins of equal width."""
    bins = (probabilities * 10).astype(int).clip(0, 9)
    return float(np.abs(np.bincount(bins, probabilities - outcomes)).sum() / len(bins))
