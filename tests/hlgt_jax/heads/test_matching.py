"""The matching head's formula against float64 NumPy, and a correction that starts at zero."""

import functools

import chex
import jax
import numpy as np
import pytest

from hlgt_jax import HLGT, ModelConfig, Sentences, Videos, rank
from hlgt_jax.heads.formula import WEIGHTS, FormulaWeights
from hlgt_jax.heads.matching import Formula, formula_variables
from hlgt_jax.heads.spans import candidates
from tests.support.reference_layers import softmax

CONFIG = ModelConfig(
    width=4, heads=1, queries="matching", evidence_weight=1.0, chapter=8, global_level=False
)
RNG = np.random.default_rng(0)
ROWS, EMBEDDING = RNG.normal(size=(13, 6)).astype(np.float16), RNG.normal(size=6).astype(np.float16)
ROWS[3:6], ROWS[8:10] = ROWS[3], ROWS[8]  # two cues
WORDS = RNG.normal(size=6).astype(np.float16)


@functools.cache
def model(length):
    @jax.jit
    def run(videos, *in_rows_space):
        sentences = Sentences(np.ones((1, 2, 3)), np.array([2]), np.zeros(1, int), *in_rows_space)
        output, _ = HLGT(CONFIG).init_with_output(jax.random.key(0), videos, sentences)
        return output.proposals, rank(output, CONFIG)

    return lambda rows, embedding, words=0 * WORDS: run(
        Videos.pad([rows], [10.0], length), embedding[None], words[None]
    )


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def standard(x):
    return (x - x.mean()) / x.std()


def formula(rows, embedding, weights=WEIGHTS):
    """Each span's probability, by its first row and its end."""
    rows, count = unit(rows.astype(float)), len(rows)
    match, directions = standard(rows @ embedding.astype(float)), unit(rows - rows.mean(0))

    def novelty(k):
        sides = [(directions[max(t - k, 0) : t], directions[t : t + k]) for t in range(1, count)]
        changes = [1 - unit(before.sum(0)) @ unit(after.sum(0)) for before, after in sides]
        return np.pad(standard(np.array(changes)), 1)

    words, in_cue, cue_ends = standard(rows @ WORDS.astype(float)), {4, 5, 9}, {6, 10}
    best = softmax(2 * standard(match + words / 2))

    def terms(a, b):
        return {
            "match": match[a:b].sum() / (b - a) ** 0.5,
            "mean_match": match[a:b].mean(),
            "outside_match": (match[max(a - 2, 0) : a].sum() + match[b : b + 2].sum()) / 4,
            "shared_words": words[a:b].sum() / (b - a) ** 0.5,
            "mean_shared_words": words[a:b].mean(),
            "share_of_match": np.log(best[a:b].sum() + 0.01),
            "inner_novelty": novelty(2)[a + 1 : b].clip(0).sum() / (b - a) ** 0.5,
            **{f"end_novelty_{k}": novelty(k)[[a, b]].sum() for k in (1, 2, 4)},
            "ends_within_cue": len(in_cue & {a, b}),
            "log_cues": np.log(1 + sum(a < end < b for end in cue_ends)),
            "video_ends": (a == 0) + (b == count),
            "short_video_ends": ((a == 0) + (b == count)) * np.log(75 / count),
            "log_stride": 0,
            "log_seconds": np.log((b - a) * 10 / count / 15),
            "log_seconds_squared": np.log((b - a) * 10 / count / 15) ** 2,
        }

    spans = [(a, b) for a in range(count) for b in range(a + 1, count + 1)]
    logits = [sum(weights[name] * x for name, x in terms(*span).items()) for span in spans]
    return dict(zip(spans, softmax(np.array(logits)), strict=True))


def test_the_first_weights_give_the_formula_whatever_the_padding():
    proposals, _ = model(20)(ROWS, EMBEDDING, WORDS)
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


def test_the_formula_alone_equals_the_head_before_training_and_takes_other_weights():
    sentences = Sentences(None, None, np.zeros(1, int), EMBEDDING[None], WORDS[None])
    run = functools.partial(jax.jit(Formula().apply), videos=Videos.pad([ROWS], [10.0], 24))
    terms, adapter = RNG.normal(size=len(WEIGHTS)) / 3, RNG.normal(size=(6, 6))

    untrained = formula_variables(FormulaWeights(adapter=np.eye(6)))
    found = run(untrained, sentences=sentences).proposals
    chex.assert_trees_all_close(found, model(20)(ROWS, EMBEDDING, WORDS)[0], atol=1e-5)
    fitted = formula_variables(FormulaWeights(terms=terms, adapter=adapter))
    scored = run(fitted, sentences=sentences).proposals.formula.candidates
    expected = formula(ROWS, EMBEDDING @ adapter, dict(zip(WEIGHTS, terms, strict=True)))
    found = np.exp(scored.prior[scored.mask])
    assert sorted(found) == pytest.approx(sorted(expected.values()), rel=1e-3)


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
