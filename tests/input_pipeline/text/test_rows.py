"""A track's sentences, and the words in its rows."""

import types

import numpy as np
import pytest

from input_pipeline.text.rows import sentence_words, track_rows, whole_sentences
from input_pipeline.text.subtitles import Cue


def cues(*texts):
    return [Cue(3 * n, 3 * n + 3, text) for n, text in enumerate(texts)]


def test_the_cues_of_a_sentence_are_joined():
    track = cues("[MUSIC]", "Press the", "button", "once.", "Then wait", "Next, turn", "left.")
    assert whole_sentences(track) == [
        (0, 3, "[MUSIC]"),
        (3, 12, "Press the button once."),
        (12, 15, "Then wait"),
        (15, 21, "Next, turn left."),
    ]


@pytest.mark.parametrize(
    "track",
    [
        cues("so we press", "the button", "and wait"),
        cues("a dog runs.", "a cat sits", "a cat sleeps.", "a man waves"),
        [*cues("Yes.", "And then"), Cue(9, 10, "he left.")],
    ],
    ids=["no punctuation", "machine captions", "a pause"],
)
def test_cues_stay_apart_where_nothing_shows_a_sentence(track):
    assert whole_sentences(track) == track


def test_rows_hold_their_words_by_rarity_and_keep_their_cosines():
    encoder = types.SimpleNamespace(embedding_width=2, embed=lambda x: np.ones((len(x), 2)))
    track = cues("the Okonkwos arrive", "the rain", "the mill")
    rows = track_rows(track, encoder, 3, word_columns=400)
    shared = rows[:, 2:] @ sentence_words("where is the okonkwo family", 400)
    common, rare = 3 / 5 * np.log(4 / 3.5), np.log(4 / 1.5)
    assert 1000 * shared == pytest.approx([common + rare, common, common], rel=1e-4)
    assert rows @ rows.T == pytest.approx(np.ones((3, 3)), abs=1e-5)
