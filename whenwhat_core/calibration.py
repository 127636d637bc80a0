"""Platt scaling: a logistic regression on a score's logit, which makes the score a probability."""

from typing import Any

import numpy as np

# The coefficients, a slope and an offset, that leave a score as it is.
IDENTITY = np.array([1, 0], np.float32)
_MARGIN = 1e-4  # A score is kept this far from 0 and 1, so that its logit is finite.


def logit(scores: Any) -> Any:
    return scores.__array_namespace__().log(scores / (1 - scores))


def sigmoid(logits: Any) -> Any:
    return 1 / (1 + logits.__array_namespace__().exp(-logits.clip(-60, 60)))


def _finite_logit(scores: Any) -> Any:
    return logit(scores.clip(_MARGIN, 1 - _MARGIN))


def platt_scale(scores: Any, coefficients: Any = IDENTITY) -> Any:
    """Calibrates scores from 0 to 1, in a NumPy or a JAX array."""
    return sigmoid(coefficients[0] * _finite_logit(scores) + coefficients[1])


def fit_platt(scores: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The slope and the offset, under a Gaussian prior around `IDENTITY`. The slope is positive."""
    inputs = np.column_stack([_finite_logit(scores), np.ones(len(scores))])
    # Each step minimises a quadratic bound on the loss, so unlike Newton's it cannot overshoot.
    step = np.linalg.inv(inputs.T @ inputs / 4 + np.eye(2))
    coefficients = IDENTITY.astype(np.float64)
    for _ in range(300):
        errors = sigmoid(inputs @ coefficients) - outcomes
        coefficients -= step @ (inputs.T @ errors + coefficients - IDENTITY)
    return np.array([max(coefficients[0], 0.01), coefficients[1]], np.float32)
