"""The detector that a run learns from its own boundaries: a small network on cues at each edge.

The cues say how much changes around the edge, what changes, and how near the video's ends are.
They leave out what the picture shows, so that the detector carries over to other scenes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from chex import Array
from jax.flatten_util import ravel_pytree

from gebc_jax.extensions.detection import (
    Block,
    Times,
    blocks,
    boundary_f1,
    is_peak,
    neighbours,
    rows_per_tick,
)
from input_pipeline.features.collection import Rows

DETECTOR = "detector"  # the name under which runs store it with their weights

REACHES, AROUND = (1, 2, 4), 3  # novelty over that many ticks, at that many edges on each side
END_SECONDS = np.array([1, 2, 4, 8, 16])
DIRECTIONS, HIDDEN = 32, 32
ITERATIONS, PENALTY = 30, 2e-3  # of L-BFGS, and on the squared weights
BOUNDARY_SHARE = 1 / 8  # the edges near boundaries get at least this share of the loss
MOST_EDGES = 100_000  # the detector is fitted to a sample of about this many edges
# No boundary is found where there is less novelty than at nearly all of those in training.
QUIET_PERCENTILE, ROUNDING = 2, 1e-6


class LabelledVideo(NamedTuple):
    rows: Rows
    step: float
    times: Times

    @property
    def tick(self) -> float:
        return self.step * rows_per_tick(self.step)


def _cues(block: Block, directions: np.ndarray, floor: float) -> np.ndarray:
    """[E, ?]. `directions` [F, ?] are those in which rows change most."""
    novelty = [neighbours(np.log(block.novelty(each) + floor), AROUND) for each in REACHES]
    ends = [np.exp(-seconds[:, None] / END_SECONDS) for seconds in (block.times, block.remaining)]
    changes = [abs(np.subtract(*block.sides(reach)) @ directions) for reach in REACHES[:2]]
    return np.hstack([*novelty, *ends, *changes], dtype=np.float32)


def _logits(network: dict[str, Array], cues: Array) -> Any:
    """The network, which has one hidden layer. It runs in NumPy and in JAX."""
    hidden = (cues @ network["hidden"] + network["hidden_bias"]).clip(0)
    return hidden @ network["out"] + network["out_bias"]


def _activity(block: Block) -> np.ndarray:
    return neighbours(block.novelty(2), 1).max(1)


class LearnedDetector(NamedTuple):
    directions: np.ndarray
    floor: float  # novelty below this counts as none
    mean: np.ndarray  # of the cues
    spread: np.ndarray
    network: dict[str, Array]
    threshold: float = -np.inf

    def peaks(self, block: Block) -> np.ndarray:
        """[E] the logit of each edge that may be a boundary, and -inf for the others."""
        cues = _cues(block, self.directions, self.floor)
        logits = _logits(self.network, (cues - self.mean) / self.spread)
        return np.where(is_peak(logits) & (_activity(block) > self.floor), logits, -np.inf)

    def boundaries(self, block: Block) -> np.ndarray:
        return self.peaks(block) > self.threshold

    @staticmethod
    def of_weights(weights: Any) -> "LearnedDetector":
        return LearnedDetector(**jax.device_get(weights))

    def as_weights(self) -> dict[str, Any]:
        return jax.tree.map(lambda x: np.array(x, np.float32, order="C"), self._asdict())


class _Sample(NamedTuple):
    block: Block
    distances: np.ndarray  # [E] to the nearest true boundary, in ticks
    truth: Times  # those that are nearest to the block's own edges
    tick: float


def _samples(videos: Sequence[LabelledVideo], rng: np.random.Generator) -> list[_Sample]:
    samples, count = [], 0
    for index in rng.permutation(len(videos)).tolist():
        video = videos[index]
        for block in blocks(video.rows, video.step):
            gaps = abs(block.times[:, None] - video.times) / video.tick
            truth = np.array(video.times)[block.own[gaps.argmin(0)]].tolist()
            samples.append(_Sample(block, gaps.min(1), truth, video.tick))
            if (count := count + len(block.times)) >= MOST_EDGES:
                return samples
    return samples


def _main_directions(samples: Sequence[_Sample]) -> np.ndarray:
    """The principal axes [F, DIRECTIONS] of the changes at boundaries."""
    changes = np.concatenate(
        [np.subtract(*each.block.sides(1))[each.distances <= 1] for each in samples]
    )
    axes = np.linalg.svd(changes[:: len(changes) // 1000 + 1], full_matrices=False)[2][:DIRECTIONS]
    return np.pad(axes, ((0, DIRECTIONS - len(axes)), (0, 0))).T


def _fit_network(
    cues: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> dict[str, Array]:
    """Minimises the weighted cross-entropy of all the edges at once, with SciPy's L-BFGS."""
    from scipy.optimize import minimize  # slow to import, and only training needs it

    initial = {
        "hidden": rng.normal(0, cues.shape[1] ** -0.5, (cues.shape[1], HIDDEN)),
        "hidden_bias": np.zeros(HIDDEN),
        "out": rng.normal(0, HIDDEN**-0.5, HIDDEN),
        "out_bias": np.zeros(()),
    }
    start, unravel = ravel_pytree(jax.tree.map(np.float32, initial))
    near = targets > 0
    weights = (1 - BOUNDARY_SHARE) / len(near) + BOUNDARY_SHARE * near / near.sum()

    def loss(flat: Array, cues: Array, targets: Array, weights: Array) -> Array:
        network = unravel(flat)
        errors = optax.sigmoid_binary_cross_entropy(_logits(network, cues), targets)
        return weights @ errors + PENALTY * sum((network[n] ** 2).sum() for n in ("hidden", "out"))

    objective, data = jax.jit(jax.value_and_grad(loss)), jax.device_put((cues, targets, weights))
    result = minimize(
        lambda flat: jax.device_get(objective(flat.astype(np.float32), *data)),
        start,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": ITERATIONS},
    )
    return jax.device_get(unravel(result.x.astype(np.float32)))


def _best_threshold(detector: LearnedDetector, samples: Sequence[_Sample]) -> float:
    """The threshold that gives the highest F1 within one tick."""
    logits = [np.where(s.block.own, detector.peaks(s.block), -np.inf) for s in samples]
    truth = [np.divide(each.truth, each.tick).tolist() for each in samples]

    def f1(threshold: float) -> float:
        found = (
            s.block.times[x > threshold] / s.tick for s, x in zip(samples, logits, strict=True)
        )
        return boundary_f1(map(np.ndarray.tolist, found), truth, 1)

    options = np.linspace(-4, 4, 33)
    scores = np.array([*map(f1, options)])
    return float(np.median(options[scores == scores.max()]))


def fit_detector(videos: Sequence[LabelledVideo], seed: int) -> LearnedDetector | None:
    """Returns None if no boundary lies near an edge, as in videos of one row."""
    rng = np.random.default_rng(seed)
    samples = _samples(videos, rng)
    if not any((each.distances <= 1).any() for each in samples):
        return None
    activity = np.concatenate([_activity(s.block)[s.distances <= 1] for s in samples])
    floor = max(float(np.percentile(activity, QUIET_PERCENTILE)) / 2, ROUNDING)
    directions = _main_directions(samples)
    cues = np.concatenate([_cues(s.block, directions, floor)[s.block.own] for s in samples])
    distances = np.concatenate([each.distances[each.block.own] for each in samples])
    mean, spread = cues.mean(0), cues.std(0) + 1e-3
    targets = (1.5 - distances).clip(0, 1).astype(np.float32) ** 2
    network = _fit_network((cues - mean) / spread, targets, rng)
    detector = LearnedDetector(directions, floor, mean, spread, network)
    return detector._replace(threshold=_best_threshold(detector, samples))
