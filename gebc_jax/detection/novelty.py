"""Boundaries with no training: where the pictures before and after differ unusually much."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gebc_jax.detection.edges import Block, is_peak
from input_pipeline.features.recipe import unit_rows

REACH = 4  # ticks on each side
APART = 2  # a boundary has the highest score within this many edges
# Its score is this many standard deviations above the mean of the edges within `SURROUNDINGS`,
UNUSUAL, SURROUNDINGS = 0.6, 90
LEAST_NOVELTY = 0.04  # and it is no mere noise in a still picture


def _gap(block: Block) -> np.ndarray:
    """[E] one less the cosine of the closest pair of ticks across each edge.

    It is small where a shot comes back, as when two cameras take turns on one event.
    """
    rows, count = unit_rows(block.ticks), len(block.times)
    padded = np.pad(rows, ((REACH, REACH), (0, 0)), "edge")
    closest = np.full(count, -1.0)
    for distance in range(1, 2 * REACH):
        cosines = np.einsum("tf,tf->t", padded[:-distance], padded[distance:])
        for first in range(max(1, REACH + 1 - distance), min(REACH, 2 * REACH - distance) + 1):
            closest = np.maximum(closest, cosines[first : first + count])
    return 1 - closest


def by_novelty(block: Block) -> np.ndarray:
    # Near a video's end one side has fewer ticks, and differs more by chance.
    sizes = np.minimum(np.arange(1, len(block.times) + 1), REACH)
    trust = 2 / (1 / sizes + 1 / sizes[::-1]) / REACH
    novelty = trust * block.novelty(REACH)
    score = novelty + trust * _gap(block)
    around = sliding_window_view(np.pad(score, SURROUNDINGS, "symmetric"), 2 * SURROUNDINGS + 1)
    unusual = score >= around.mean(1) + UNUSUAL * around.std(1)
    return is_peak(score, APART) & unusual & (novelty > LEAST_NOVELTY)
