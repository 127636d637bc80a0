"""Calibrating the model's scores, so that they are probabilities.

Two things are chosen on val and kept with the weights: at each epoch the weight of the video's
evidence, and when training ends Platt scaling of each kind of score.
"""

from collections import defaultdict
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax.heads.base import RETURNED_SPANS
from hlgt_jax.metrics import best_ious, stack
from hlgt_jax.predictions import Prediction
from hlgt_jax.spans import HIT
from input_pipeline.annotations.sentences import Sentence
from whenwhat_core.training.scores import FEWEST_VIDEOS
from whenwhat_core.training.task import Params

# The collection of variables: a slope and an offset for the best span, the others and presence;
# and a factor on `model.evidence_weight`, which is one of `TRUSTS`.
CALIBRATION = "calibration"
TRUSTS = (1.0, 2.0)
# A collection that only a calibrated run has: the line for events' scores, and the base rate.
EVENTS = "events"
EVENT_HIT = 0.3  # an event counts as found at this IoU
# The share of videos in which a sentence happens, unless val shows that it is higher or lower.
BASE_RATE = 0.05
FEWEST_SENTENCES = 20  # in a val split that is calibrated on
_UNCHANGED = np.array([1, 0], np.float32)
_EDGE = 1e-4  # a probability is kept this far from 0 and 1


def can_fit(val: Sequence[Sentence]) -> bool:
    labelled = [sentence.video for sentence in val if sentence.spans]
    return len(labelled) >= FEWEST_SENTENCES and len(set(labelled)) >= FEWEST_VIDEOS


def uncalibrated(trust: float = 1.0) -> Params:
    lines = dict.fromkeys(("best", "others", "presence"), _UNCHANGED)
    return {CALIBRATION: lines | {"trust": np.array([trust], np.float32)}}


def _logit(probabilities: Array) -> Array:
    return jax.scipy.special.logit(probabilities.clip(_EDGE, 1 - _EDGE))


def _scaled(probabilities: Array, line: Array) -> Array:
    return jax.nn.sigmoid(line[0] * _logit(probabilities) + line[1])


def calibrate(scores: Array, presence: Array, lines: Params) -> tuple[Array, Array]:
    """scores [S, K], best first and 0 for no span, stay in order. presence is [S]."""
    scaled = [_scaled(scores[:, :1], lines["best"]), _scaled(scores[:, 1:], lines["others"])]
    in_order = jax.lax.cummin(jnp.concatenate(scaled, axis=1), axis=1)
    return jnp.where(scores > 0, in_order.clip(1e-6), 0), _scaled(presence, lines["presence"])


def platt(probabilities: np.ndarray, line: np.ndarray | None) -> np.ndarray:
    """The same scaling on the host. With no line, nothing changes."""
    kept = probabilities.clip(_EDGE, 1 - _EDGE)
    slope, offset = _UNCHANGED if line is None else line
    return 0.5 + 0.5 * np.tanh((slope * np.log(kept / (1 - kept)) + offset) / 2)


def fit_line(probabilities: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Logistic regression on the logits, with a prior that favours no change."""
    kept = probabilities.clip(_EDGE, 1 - _EDGE)
    inputs = np.column_stack([np.log(kept / (1 - kept)), np.ones(len(kept))])
    # Each step minimises a quadratic bound on the loss, so unlike Newton's it cannot overshoot.
    step = np.linalg.inv(inputs.T @ inputs / 4 + np.eye(2))
    line = _UNCHANGED.astype(np.float64)
    for _ in range(300):
        errors = 0.5 + 0.5 * np.tanh(inputs @ line / 2) - outcomes
        line -= step @ (inputs.T @ errors + line - _UNCHANGED)
    return np.array([max(line[0], 0.01), line[1]], np.float32)


def fit(
    sentences: Sequence[Sentence], right: Sequence[Prediction], wrong: Sequence[Prediction]
) -> Params:
    """The lines, from uncalibrated predictions in the right videos and in wrong ones."""
    labelled = [(s, p) for s, p in zip(sentences, right, strict=True) if s.spans]
    found = stack([p.pred_relevant_windows for _, p in labelled], RETURNED_SPANS, 3)
    hits, scores = best_ious(found, [s.spans for s, _ in labelled]) >= HIT, found[..., 2]
    lines = {
        name: fit_line(scores[:, ranks][given], hits[:, ranks][given])
        for name, ranks in (("best", slice(1)), ("others", slice(1, None)))
        for given in [scores[:, ranks] > 0]
    }
    presence = np.array([prediction.presence for prediction in (*right, *wrong)])
    is_own = np.arange(len(presence)) < len(right)
    lines["presence"] = fit_line(presence, is_own)
    return lines


def fit_events(
    sentences: Sequence[Sentence], right: Sequence[Prediction], wrong: Sequence[Prediction]
) -> Params:
    """From the first spans' supports. In a wrong video nothing is there to be found."""
    firsts = stack([prediction.pred_relevant_windows for prediction in right], 1, 3)
    hits = best_ious(firsts, [sentence.spans for sentence in sentences])[:, 0] >= EVENT_HIT
    labelled = np.array([bool(sentence.spans) for sentence in sentences] * 2)
    supports = np.array([prediction.support for prediction in (*right, *wrong)])
    outcomes = np.concatenate([hits, np.zeros(len(wrong))])
    line = fit_line(supports[labelled], outcomes[labelled])
    return {EVENTS: {"line": line, "base_rate": _base_rate(sentences, right, wrong)}}


def _base_rate(
    sentences: Sequence[Sentence], right: Sequence[Prediction], wrong: Sequence[Prediction]
) -> np.ndarray:
    """Labels never say that a sentence does not happen in a video, so they only bound the rate."""
    videos = defaultdict[str, set[str]](set)
    for sentence in sentences:
        videos[sentence.text.casefold()].add(sentence.video)
    others = len({sentence.video for sentence in sentences}) - 1
    # At least the videos that are labelled with the very same sentence hold it.
    least = np.mean([len(videos[sentence.text.casefold()]) - 1 for sentence in sentences]) / others
    # Half of the videos that hold it have a presence above the median of the true ones.
    typical = np.median([prediction.presence or 0 for prediction in right])
    most = 2 * (sum((each.presence or 0) >= typical for each in wrong) + 1) / (len(wrong) + 1)
    return np.array([max(min(BASE_RATE, most), least)], np.float32)
