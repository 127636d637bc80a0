"""Boundaries with no training: where the picture before and the picture after differ most."""

import numpy as np

from gebc_jax.detection.edges import Block, is_peak

LEAST_NOVELTY = 0.05


def by_novelty(block: Block) -> np.ndarray:
    novelty = block.novelty(2)
    return is_peak(novelty, 2) & (novelty > LEAST_NOVELTY)
