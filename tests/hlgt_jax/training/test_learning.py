"""Refitting the formula, and adapting the match."""

import numpy as np
import pytest

from hlgt_jax.heads.formula import FormulaWeights
from hlgt_jax.inputs import Sentences
from hlgt_jax.training.adapter import fit_adapter
from hlgt_jax.training.refitting import Candidates, Label, refit
from tests.support.reference_layers import softmax

UNTRAINED = FormulaWeights().terms


def drawn(weights, count):
    """Labels whose true span is drawn from the distribution that those weights give."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        terms = rng.normal(size=(50, len(weights))).astype(np.float32)
        yield Candidates(terms, None, None, terms[rng.choice(50, p=softmax(terms @ weights))])


def test_refitting_finds_the_weights_that_made_the_labels_and_stays_if_they_are_its_own():
    other = UNTRAINED + np.resize([0.8, -0.8], len(UNTRAINED))
    assert refit([*drawn(other, 600)]) == pytest.approx(other, abs=0.25)
    assert np.abs(refit([*drawn(other, 20)]) - other).mean() < 0.4
    assert refit([*drawn(UNTRAINED.astype(float), 20)]) == pytest.approx(UNTRAINED, abs=0.1)
    assert (refit([*drawn(other, 4)]) == UNTRAINED).all()


def test_a_long_video_is_cropped_around_the_longest_span():
    label = Label("a", np.arange(100)[:, None], 200.0, np.array([[0, 2], [100, 120.0]]), None)
    part = label.cropped(20)
    assert (part.rows[0, 0], part.seconds, part.spans.tolist()) == (45, 40, [[0, 0], [10, 30]])


def questions(videos, mixing):
    """Each is about one of its video's ten rows, and its embedding is that row times `mixing`."""
    for video in videos:
        rows = np.random.default_rng(video).normal(size=(10, 8))
        for n, row in enumerate(rows):
            sentence = Sentences(None, None, None, row[None] @ mixing)
            yield Label(str(video), rows, 10.0, np.array([[n, n + 1.0]]), sentence)


def test_the_adapter_undoes_a_distortion_and_leaves_a_perfect_match_alone():
    def hits(labels, matrix):
        unit = [x.rows / np.linalg.norm(x.rows, axis=1, keepdims=True) for x in labels]
        best = [
            (rows @ (x.embedding @ matrix)).argmax() for x, rows in zip(labels, unit, strict=True)
        ]
        return np.mean([n == x.spans[0, 0] for n, x in zip(best, labels, strict=True)])

    mixing = np.eye(8) + 0.3 * np.random.default_rng(0).normal(size=(8, 8))
    train, val, test = ([*questions(range(n, n + 20), mixing)] for n in (0, 20, 40))
    assert hits(test, fit_adapter(train, val, scale=3)) > hits(test, np.eye(8)) + 0.1
    exact = [*questions(range(20), np.eye(8))]
    assert (fit_adapter(exact[:100], exact[100:], scale=3) == np.eye(8)).all()
