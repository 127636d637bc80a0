"""Turning the model's beliefs into probabilities that come true as often as they say.

All is fitted on val when training ends, and kept with the weights: first how far to trust the video
over the prior, and then Platt's scaling of each probability.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax.metrics import iou, stack
from hlgt_jax.predictions import Prediction
from hlgt_jax.spans import HIT
from input_pipeline.annotations.sentences import Sentence
from whenwhat_core.training.task import Params

# The group of weights: a slope and an offset for the best span, for the others and for presence;
# and a factor on `model.evidence_weight`, which is one of `TRUSTS`.
CALIBRATION = "calibration"
TRUSTS = (1.0, 1.4, 2.0)
_UNCHANGED = np.array([1, 0], np.float32)
_EDGE = 1e-4  # a probability is kept this far from 0 and 1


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


def fit_line(probabilities: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Logistic regression on the logits, drawn towards no change so that a small val is safe."""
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
    """The lines, from uncalibrated predictions in the right videos and, if any, in wrong ones."""
    pairs = [(s.spans, p.pred_relevant_windows) for s, p in zip(sentences, right, strict=True)]
    truths, windows = zip(*(pair for pair in pairs if pair[0]), strict=True)
    truth, found = stack(truths, max(map(len, truths)), 2), stack(windows, 10, 3)
    hits, scores = iou(found[:, :, None], truth[:, None]).max(-1) >= HIT, found[..., 2]
    lines = {
        name: fit_line(scores[:, ranks][given], hits[:, ranks][given])
        for name, ranks in (("best", slice(1)), ("others", slice(1, None)))
        for given in [scores[:, ranks] > 0]
    }
    presence = np.array([prediction.presence for prediction in (*right, *wrong)])
    is_own = np.arange(len(presence)) < len(right)
    lines["presence"] = fit_line(presence, is_own) if wrong else _UNCHANGED
    return lines
