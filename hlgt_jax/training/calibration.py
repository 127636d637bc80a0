"""Calibrating the model's scores, so that they are probabilities.

Two things are chosen on val and kept with the weights: at each epoch, a factor on the weight of the
video's evidence; and when training ends, Platt's coefficients for each kind of score.
"""

from collections import defaultdict
from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hlgt_jax.heads.base import RETURNED_SPANS
from hlgt_jax.heads.spans import HIT
from hlgt_jax.training.metrics import best_ious, stack
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.sentences import Sentence
from whenwhat_core.calibration import IDENTITY, fit_platt, platt_scale
from whenwhat_core.training.scores import FEWEST_VIDEOS
from whenwhat_core.training.task import Params

# The collection of variables that holds Platt's coefficients for the best span, for the other spans
# and for presence. Under the key `EVIDENCE_FACTOR` it holds a factor on `model.evidence_weight`.
CALIBRATION, EVIDENCE_FACTOR = "calibration", "trust"
EVIDENCE_FACTORS = (1.0, 2.0)  # those that a dense head tries on val
# A collection that only a calibrated run has. It holds the base rate and, under the key
# `EVENT_COEFFICIENTS`, Platt's coefficients for events' scores.
EVENTS, EVENT_COEFFICIENTS = "events", "line"
EVENT_HIT = 0.3  # an event counts as found at this IoU
# The share of videos in which a sentence happens, unless val shows that it is higher or lower.
BASE_RATE = 0.05
FEWEST_SENTENCES = 20  # in a val split that is calibrated on


def can_fit(val: Sequence[Sentence]) -> bool:
    labelled = [sentence.video for sentence in val if sentence.spans]
    return len(labelled) >= FEWEST_SENTENCES and len(set(labelled)) >= FEWEST_VIDEOS


def uncalibrated(evidence_factor: float = 1.0) -> Params:
    coefficients = dict.fromkeys(("best", "others", "presence"), IDENTITY)
    return {CALIBRATION: coefficients | {EVIDENCE_FACTOR: np.array([evidence_factor], np.float32)}}


def calibrate(scores: Array, presence: Array, fitted: Params) -> tuple[Array, Array]:
    """Calibrates presence [S] and scores [S, K], which stay best first, with 0 for no span."""
    best = platt_scale(scores[:, :1], fitted["best"])
    others = platt_scale(scores[:, 1:], fitted["others"])
    in_order = jax.lax.cummin(jnp.concatenate([best, others], axis=1), axis=1)
    return jnp.where(scores > 0, in_order.clip(1e-6), 0), platt_scale(presence, fitted["presence"])


def support(relevance: chex.Array, span: chex.Array) -> float:
    """An event's uncalibrated score: the mean relevance [T] over a span, in shares of the video."""
    covered = np.diff(np.arange(len(relevance) + 1).clip(*span * len(relevance)))
    return float(covered @ relevance / max(covered.sum(), 1e-9))


def fit(
    sentences: Sequence[Sentence], right: Sequence[Prediction], wrong: Sequence[Prediction]
) -> Params:
    """The coefficients, from uncalibrated predictions in the right videos and in wrong ones."""
    labelled = [(s, p) for s, p in zip(sentences, right, strict=True) if s.spans]
    found = stack([p.pred_relevant_windows for _, p in labelled], RETURNED_SPANS, 3)
    hits, scores = best_ious(found, [s.spans for s, _ in labelled]) >= HIT, found[..., 2]
    fitted = {
        name: fit_platt(scores[:, ranks][given], hits[:, ranks][given])
        for name, ranks in (("best", slice(1)), ("others", slice(1, None)))
        for given in [scores[:, ranks] > 0]
    }
    presence = np.array([prediction.presence for prediction in (*right, *wrong)])
    is_own = np.arange(len(presence)) < len(right)
    fitted["presence"] = fit_platt(presence, is_own)
    return fitted


def fit_events(
    sentences: Sequence[Sentence], right: Sequence[Prediction], wrong: Sequence[Prediction]
) -> Params:
    """Fits events' scores to the first spans' supports. A span in a wrong video is a miss."""
    firsts = stack([prediction.pred_relevant_windows for prediction in right], 1, 3)
    hits = best_ious(firsts, [sentence.spans for sentence in sentences])[:, 0] >= EVENT_HIT
    labelled = np.array([bool(sentence.spans) for sentence in sentences] * 2)
    supports = np.array([prediction.support for prediction in (*right, *wrong)])
    outcomes = np.concatenate([hits, np.zeros(len(wrong))])
    coefficients = fit_platt(supports[labelled], outcomes[labelled])
    base_rate = _base_rate(sentences, right, wrong)
    return {EVENTS: {EVENT_COEFFICIENTS: coefficients, "base_rate": base_rate}}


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
