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

from gebc_jax.detection.edges import Block, blocks, is_peak, neighbours, rows_per_tick
from gebc_jax.detection.scores import Times, boundary_f1
from input_pipeline.features.lazy_rows import Rows

DETECTOR = "detector"  # its collection in a run's weights

REACHES, AROUND = (1, 2, 4), 3  # novelty over that many ticks, at that many edges on each side
END_SECONDS = np.array([1, 2, 4, 8, 16])
DIRECTIONS, HIDDEN = 32, 32
STEPS, BATCH_SIZE, LEARNING_RATE, PENALTY = 400, 512, 1e-2, 2e-3
MOST_EDGES = 100_000  # that are learned from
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
    """In NumPy or JAX."""
    hidden = (cues @ network["hidden"] + network["hidden_bias"]).clip(0)
    return hidden @ network["out"] + network["out_bias"]


def _activity(block: Block) -> np.ndarray:
    return neighbours(block.novelty(2), 1).max(1)


class LearnedDetector(NamedTuple):
    directions: np.ndarray
    floor: float  # novelty below this is as good as none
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
    for index in rng.permutation(len(videos)):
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


_OPTIMIZER = optax.adam(optax.linear_schedule(LEARNING_RATE, 0, STEPS))


@jax.jit
def _step(network: Any, state: Any, cues: Array, targets: Array) -> tuple[Any, Any]:
    def loss(network: Any) -> Array:
        errors = optax.sigmoid_binary_cross_entropy(_logits(network, cues), targets)
        return errors.mean() + PENALTY * sum((network[n] ** 2).sum() for n in ("hidden", "out"))

    updates, state = _OPTIMIZER.update(jax.grad(loss)(network), state)
    return optax.apply_updates(network, updates), state


def _train(cues: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> dict[str, Array]:
    network = {
        "hidden": rng.normal(0, cues.shape[1] ** -0.5, (cues.shape[1], HIDDEN)),
        "hidden_bias": np.zeros(HIDDEN),
        "out": rng.normal(0, HIDDEN**-0.5, HIDDEN),
        "out_bias": np.zeros(()),
    }
    state = _OPTIMIZER.init(network := jax.tree.map(np.float32, network))
    # However rare boundaries are, a batch has some.
    near = rng.choice(np.flatnonzero(targets), (STEPS, BATCH_SIZE // 8))
    anywhere = rng.integers(len(cues), size=(STEPS, BATCH_SIZE - near.shape[1]))
    for batch in np.hstack([near, anywhere]):
        network, state = _step(network, state, cues[batch], targets[batch])
    return jax.device_get(network)


def _best_threshold(detector: LearnedDetector, samples: Sequence[_Sample]) -> float:
    """That with the highest F1 within one tick."""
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
    """None if no boundary lies near an edge, as in videos of one row."""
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
    network = _train((cues - mean) / spread, targets, rng)
    detector = LearnedDetector(directions, floor, mean, spread, network)
    return detector._replace(threshold=_best_threshold(detector, samples))
