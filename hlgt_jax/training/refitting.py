"""Learning from a few labels: the formula's weights are fitted again, under a Gaussian prior.

A span's logit is linear in the weights, so the fit is convex. It needs no val split and no epochs.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from hlgt_jax.heads.formula import MEANINGS, WEIGHTS, FormulaWeights, Proposer, match_rows
from hlgt_jax.heads.matching import SHARPENING, Formula
from hlgt_jax.heads.spans import choose, generalized_iou
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model_config import LossConfig
from hlgt_jax.training.metrics import RECALL_THRESHOLDS
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.nn.masking import masked_softmax
from whenwhat_core.training.scores import Scores

FEWEST_LABELS = 5
PRIOR_PRECISIONS = (3.0, 10.0, 30.0, 100.0)  # of each weight, around its untrained value
FOLDS = 5
_TRUE_SPANS = 8  # of a label, at most


class Label(NamedTuple):
    """A sentence with its true spans, and the rows of its video."""

    video: str
    rows: np.ndarray  # [T, F]
    seconds: float  # that they cover
    spans: np.ndarray  # [G, 2] in seconds
    sentence: Sentences  # a batch of one

    @property
    def embedding(self) -> np.ndarray:
        return np.asarray(self.sentence.embeddings, np.float32)[0]

    def cropped(self, most: int) -> "Label":
        """To at most so many rows around its longest span."""
        step = self.seconds / len(self.rows)
        middle = self.spans[np.diff(self.spans).argmax()].mean() / step
        first = max(min(int(middle - most / 2), len(self.rows) - most), 0)
        rows = self.rows[first : first + most]
        spans = (self.spans - first * step).clip(0, len(rows) * step)
        return self._replace(rows=rows, seconds=len(rows) * step, spans=spans)


class Candidates(NamedTuple):
    """All that the fit needs of one label."""

    terms: np.ndarray  # [C, K] of each candidate span
    spans: np.ndarray  # [C, 2] in seconds
    overlaps: np.ndarray  # [C] each one's best IoU with a true span
    target: np.ndarray  # [K] the mean terms of the spans that overlap the truth well


@functools.cache
def _program() -> Callable[..., tuple[np.ndarray, ...]]:
    def candidates(videos: Videos, sentence: Sentences, truth: jax.Array) -> tuple[jax.Array, ...]:
        structure, seconds = Formula().apply({}, videos, method="encode")
        match = match_rows(structure, sentence, FormulaWeights())
        grid, terms = Proposer(structure, seconds, match, sentence.video).terms()
        spans, terms = grid.spans()[0] * videos.seconds, terms[0]
        is_true = truth[:, 1:] > truth[:, :1]
        overlaps = generalized_iou(truth[:, None], spans)  # [G, C]
        shares = is_true * masked_softmax(LossConfig.sharpness * overlaps, grid.mask)
        best = jnp.where(is_true, overlaps, 0).max(0).clip(0)
        return grid.mask[0], terms, spans, best, shares.sum(0) @ terms / is_true.sum()

    return compiled(candidates)


def candidates_of(label: Label, padded_rows: int) -> Candidates:
    """One program is compiled for each number of `padded_rows`."""
    videos = Videos.pad([label.rows], [label.seconds], padded_rows)
    truth = np.zeros((_TRUE_SPANS, 2), np.float32)
    longest = label.spans[np.argsort(-np.diff(label.spans)[:, 0])[:_TRUE_SPANS]]
    truth[: len(longest)] = longest
    real, terms, spans, overlaps, target = jax.device_get(_program()(videos, label.sentence, truth))
    return Candidates(terms[real], spans[real], overlaps[real], target)


def refit(labels: Sequence[Candidates]) -> np.ndarray:
    """The likeliest weights [K], under the prior that makes the labels likeliest (empirical Bayes).

    So the weights move far only if the labels agree that the untrained ones are wrong.
    """
    if len(labels) < FEWEST_LABELS:
        return FormulaWeights().terms
    fits = [_fit(labels, precision) for precision in PRIOR_PRECISIONS]
    return max(fits, key=lambda fit: fit[1])[0]


def _fit(labels: Sequence[Candidates], precision: float) -> tuple[np.ndarray, float]:
    """The weights, and the log of the labels' marginal likelihood by Laplace's approximation."""
    prior = FormulaWeights().terms.astype(np.float64)

    @functools.lru_cache(1)
    def objective(key: bytes) -> tuple[float, np.ndarray, np.ndarray]:
        """The negative log posterior, with its gradient and its Hessian."""
        weights = np.frombuffer(key)
        loss = precision / 2 * np.square(weights - prior).sum()
        gradient = precision * (weights - prior)
        hessian = precision * np.eye(len(prior))
        for terms, _, _, target in labels:
            logits = terms @ weights.astype(np.float32)
            shares = np.exp(logits - logits.max())
            weighted = terms.T * (shares / shares.sum())
            mean = weighted.sum(1)
            loss += np.log(shares.sum(dtype=np.float64)) + logits.max() - weights @ target
            gradient += mean - target
            hessian += weighted @ terms - np.outer(mean, mean)
        return loss, gradient, hessian

    found = scipy.optimize.minimize(
        lambda weights: objective(weights.tobytes())[:2],
        prior,
        method="trust-exact",
        jac=True,
        hess=lambda weights: objective(weights.tobytes())[2],
        options={"gtol": 1e-3 * len(labels)},
    )
    loss, _, hessian = objective(found.x.tobytes())
    return found.x.astype(np.float32), -loss - np.linalg.slogdet(hessian / precision)[1] / 2


_choose = jax.jit(choose, static_argnums=2)


def _first_choices(labels: Sequence[Candidates], weights: Sequence[np.ndarray]) -> np.ndarray:
    """[labels, 2]: the IoU and the seconds of the span that each one's weights choose."""
    most, chosen = max(len(label.spans) for label in labels), []
    for label, own in zip(labels, weights, strict=True):
        padding = (0, most - len(label.spans))
        logits = np.pad(SHARPENING * label.terms @ own, padding, constant_values=-1e9)
        spans, _ = _choose(np.pad(label.spans, [padding, (0, 0)]), logits, 1)
        best = np.abs(label.spans - np.asarray(spans)).sum(-1).argmin()
        chosen.append((label.overlaps[best], np.ptp(label.spans[best])))
    return np.array(chosen)


def _scores(overlaps: np.ndarray) -> Scores:
    recalls = {f"R1@{t}": 100 * float(np.mean(overlaps > t - 1e-5)) for t in RECALL_THRESHOLDS}
    return recalls | {"mIoU": 100 * float(overlaps.mean())}


def cross_validate(
    labels: Sequence[Candidates], videos: Sequence[str], weights: np.ndarray
) -> tuple[dict[str, Scores], str]:
    """The scores with and without refitting, and in words what those `weights` have learned.

    Each label is scored by a fit to the other videos or, if there are few, to the other labels.
    """
    groups = np.unique(videos, return_inverse=True)[1]
    folds = (groups if groups.max() + 1 >= FOLDS else np.arange(len(labels))) % FOLDS
    fits = [refit([*itertools.compress(labels, folds != fold)]) for fold in range(FOLDS)]
    untrained = FormulaWeights().terms
    after = _first_choices(labels, [fits[fold] for fold in folds])
    before = _first_choices(labels, [untrained] * len(labels))
    scores = {
        "train_cross_validated": _scores(after[:, 0]),
        "train_untrained": _scores(before[:, 0]),
    }
    if len(labels) < FEWEST_LABELS:
        return scores, f"Nothing is learned from fewer than {FEWEST_LABELS} labels."

    # A weight's change counts by how much its term varies among a video's spans.
    changes = (weights - untrained) * np.mean([label.terms.std(0) for label in labels], axis=0)
    largest = np.argsort(-np.abs(changes))[:3]
    learned = "; ".join(
        f"{'more' if changes[n] > 0 else 'less'} {MEANINGS[[*WEIGHTS][n]]}" for n in largest
    )
    hits = [round(each["R1@0.5"] * len(labels) / 100) for each in scores.values()]
    now, then = np.median(after[:, 1]), np.median(before[:, 1])
    return scores, (
        f"Learned from {len(labels)} labels to favour moments with: {learned}.\n"
        f"By cross-validation it finds {hits[0]} of them, against {hits[1]} with no training. "
        f"A typical moment now lasts {now:.0f} s, against {then:.0f} s."
    )
