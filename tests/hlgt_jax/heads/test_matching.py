"""The matching head's formula against float64 NumPy, and a correction that starts at zero."""

import functools

import chex
import jax
import numpy as np
import pytest

from hlgt_jax import HLGT, ModelConfig, Sentences, Videos, rank
from hlgt_jax.heads.spans import candidates
from hlgt_jax.serving.untrained import Formula
from tests.support.reference_layers import softmax

CONFIG = ModelConfig(
    width=4, heads=1, queries="matching", evidence_weight=1.0, chapter=8, global_level=False
)
RNG = np.random.default_rng(0)
ROWS, EMBEDDING = RNG.normal(size=(13, 6)).astype(np.float16), RNG.normal(size=6).astype(np.float16)


@functools.cache
def model(length):
    @jax.jit
    def run(videos, embeddings):
        sentences = Sentences(np.ones((1, 2, 3)), np.array([2]), np.zeros(1, int), embeddings)
        output, _ = HLGT(CONFIG).init_with_output(jax.random.key(0), videos, sentences)
        return output.proposals, rank(output, CONFIG)

    return lambda rows, embedding: run(Videos.pad([rows], [10.0], length), embedding[None])


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def standard(x):
    return (x - x.mean()) / x.std()


def formula(rows, embedding):
    """Each span's probability, by its first row and its end."""
    rows, count = unit(rows.astype(float)), len(rows)
    match, directions = standard(rows @ embedding.astype(float)), unit(rows - rows.mean(0))

    def novelty(k):
        sides = [(directions[max(t - k, 0) : t], directions[t : t + k]) for t in range(1, count)]
        changes = [1 - unit(before.sum(0)) @ unit(after.sum(0)) for before, after in sides]
        return np.pad(standard(np.array(changes)), 1)

    ends = 0.1 * novelty(2) + 0.25 * novelty(4) + 1.4 * np.isin(range(count + 1), [0, count])
    spans = [(a, b) for a in range(count) for b in range(a + 1, count + 1)]
    logits = [
        (0.8 * match[a:b].sum() - 0.2 * novelty(2)[a + 1 : b].clip(0).sum()) / (b - a) ** 0.5
        + ends[a]
        + ends[b]
        for a, b in spans
    ]
    return dict(zip(spans, softmax(np.array(logits)), strict=True))


def test_the_first_weights_give_the_formula_whatever_the_padding():
    proposals, _ = model(20)(ROWS, EMBEDDING)
    scored, expected = proposals.corrected.candidates, formula(ROWS, EMBEDDING)
    first, end, _ = candidates(24)  # three chapters
    found = {
        (a, b): np.exp(logit)
        for a, b, logit, real in zip(
            first, end, (scored.prior + scored.evidence)[0], scored.mask[0], strict=True
        )
        if real
    }
    assert found == pytest.approx(expected, rel=1e-3)
    np.testing.assert_array_equal(scored.spans, scored.grid)


def test_the_formula_alone_equals_the_head_before_training():
    sentences = Sentences(None, None, np.zeros(1, int), EMBEDDING[None])
    untrained = jax.jit(Formula((15.0, 0.35), np.float32).apply)
    output = untrained({}, Videos.pad([ROWS], [10.0], 24), sentences)
    chex.assert_trees_all_close(output.proposals, model(20)(ROWS, EMBEDDING)[0], atol=1e-5)


def test_it_finds_the_rows_that_match_and_tells_when_none_do():
    rows = ROWS / 10
    rows[:4, 0], rows[4:9, 1], rows[9:, 2] = 1, 1, 1
    found, absent = (model(20)(rows, np.eye(6, dtype=np.float16)[n])[1] for n in (1, 5))
    np.testing.assert_allclose(found.spans[0, 0] * 13, [4, 9], atol=1e-4)
    assert found.presence[0] > 0.99 and absent.presence[0] < 0.1


@pytest.mark.parametrize(
    "rows", [ROWS[:1], ROWS[:1].repeat(9, 0), 0 * ROWS], ids=["one", "still", "zero"]
)
def test_a_video_with_nothing_to_compare_gives_a_span(rows):
    _, ranking = model(20)(rows, EMBEDDING)
    assert all(np.isfinite(x).all() for x in ranking) and ranking.scores[0, 0] > 0
