"""What decoding adds to a beam search: no loops, a bonus for words, and the choice by consensus."""

import jax
import numpy as np
import pytest

from gebc_jax.decoding import Beam, Decoded, beam_search
from gebc_jax.extensions.consensus import WordStatistics, choose, overlaps
from gebc_jax.inputs import END
from gebc_jax.training.metrics import cider

A, B, C, D = 3, 4, 5, 6


def search(**options):
    """With a model that would say "a b a b ..." for ever."""
    table = np.full((8, 7), 1e-4)
    table[7, A] = table[A, B] = 0.9
    table[B, [A, END, C]] = 0.7, 0.2, 0.05
    table[A, END] = table[C, END] = 0.09

    def model(cache, words, step, visible):
        return jax.numpy.asarray(table)[words], cache

    starts, wanted = np.full((1, 1), 7), np.array([True])
    found = jax.jit(lambda: beam_search(model, (), starts, wanted, beam=1, steps=7, **options))()
    return np.trim_zeros(np.array(found.words[0, 0])).tolist(), np.exp(found.log_probability[0, 0])


def test_a_caption_cannot_repeat_an_ngram():
    assert search()[0] == [A, B, A, B, A, B, A]
    assert search(no_repeat=3)[0] == [A, B, A, B, END]
    assert search(no_repeat=2)[0] == [A, B, A, END]


def test_a_bonus_counts_against_a_repeat_and_is_no_part_of_the_probability():
    assert search(bonus=8.0 * (np.arange(7) == A)[None, None])[0] == [A, B, END]
    words, probability = search(bonus=8.0 * (np.arange(7) == C)[None, None])
    assert words == [A, B, C, END] and probability == pytest.approx(0.9 * 0.9 * 0.05 * 0.09)


def test_overlaps_are_cider_where_every_ngram_is_equally_rare():
    words = np.array([[3, 4, 5, 6, 7, END], [3, 4, 5, 8, END, 0], [9, END, 0, 0, 0, 0]])
    texts = [tuple(str(word) for word in row if word > END) for row in words]
    expected = [[cider([a, ()], [b, ("other",)])[0] / 10 for b in texts] for a in texts]
    np.testing.assert_allclose(jax.jit(overlaps)(words, np.ones(10)), expected, atol=1e-6)


@pytest.mark.parametrize(("must_differ", "before"), [(0, [A, B, END]), (1, [A, C, END])])
def test_consensus_beats_the_likeliest_and_the_statuses_differ(must_differ, before):
    words = np.tile([[D, END, 0], [A, B, END], [A, C, END]], (1, 3, 1, 1))
    scores = np.log([[[0.4, 0.31, 0.29], [0.1, 0.5, 0.4], [0.1, 0.8, 0.1]]])
    statistics = WordStatistics(np.ones((3, 7)), np.array(must_differ))
    found = Beam(Decoded(words, scores), scores)
    chosen = jax.jit(choose)(found, np.array([[0, 1, 2]]), statistics)
    assert chosen.words[0].tolist() == [[A, B, END], before, [A, B, END]]


def test_the_statistics_are_read_off_the_training_captions():
    captions = np.array([[[A, A], [B, 0], [C, 0]], [[A, 0], [C, 0], [D, 0]]])
    statistics = WordStatistics.of(captions, 7)
    assert statistics.rarity[[0, 1], [A, B]] == pytest.approx(np.log([3 / 2, 3]))
    assert statistics.must_differ
    captions[0, 2] = captions[0, 1]
    assert not WordStatistics.of(captions, 7).must_differ
