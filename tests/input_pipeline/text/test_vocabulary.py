import logging
import zipfile

import numpy as np
import pytest

from input_pipeline.text.vocabulary import (
    Vocabulary,
    read_word_vectors,
    split_words,
)
from tests.support.fake_hub import NAME, fake_hub, files_in
from whenwhat_core.errors import InputError
from whenwhat_core.nn.masking import PADDING, UNKNOWN
from whenwhat_core.runs.folder import RunFolder

GLOVE = "the 0.5 1.0\n. . . 9.0 9.0\ndoor -1.0 2.0\nthe name@domain.com 7.0 7.0\nrare 3.0 4.0\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" The man\u2019s T-shirt, 2 dogs.\n", ["the", "man", "'s", "t", "shirt", "2", "dogs"]),
        ("Cafe\u0301 ДВЕРЬ", ["café", "дверь"]),
        ("दरवाज़ा खोलो", ["दरवाज़ा", "खोलो"]),
        ("开门ok", ["开", "门", "ok"]),
        ("...", []),
    ],
)
def test_split_words(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize(
    "content", [GLOVE, "\ufeff5 2\r\n" + GLOVE.replace("\n", " \r\n") + "\r\n"]
)
def test_word_vectors(write, content):
    vectors = read_word_vectors(write("glove.txt", content), {"rare", "the"}, spare=0)
    assert vectors["the"].tolist() == [0.5, 1] and vectors["rare"].tolist() == [3, 4]
    assert "door" not in vectors
    assert read_word_vectors(write("glove.txt", content), ())[". . ."].tolist() == [9, 9]


@pytest.mark.parametrize("line", ["door 1.0", "door 1.0 2.0 3.0", "door 1.0 nan", "door 1,0 2,0"])
def test_a_bad_vector_is_refused_with_its_line(write, line):
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        read_word_vectors(write("glove.txt", f"the 0.5 1.0\n{line}"), ())


def test_fixed_vectors_serve_words_that_training_never_saw(write, tmp_path):
    Vocabulary.build({"the", "zzz"}, set(), write("glove.txt", GLOVE)).save(RunFolder(tmp_path))
    vocabulary = Vocabulary.load(RunFolder(tmp_path), with_vectors=True)
    inputs = vocabulary.inputs(vocabulary.ids([["door", "zzz"]], 3))
    np.testing.assert_array_equal(inputs, [[[-1, 2], [0, 0], [0, 0]]])


def test_learned_embeddings_are_announced_and_only_for_training_words(caplog):
    with caplog.at_level(logging.INFO):
        vocabulary = Vocabulary.build({"b", "a"}, {"c"}, "")
    assert "learning embeddings" in caplog.text
    ids = vocabulary.ids([["a", "c", "b"], []], 2)
    assert ids.tolist() == [[2, UNKNOWN], [UNKNOWN, PADDING]]


def test_word_vectors_by_hub_name_come_from_gloves_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "glove.6B.zip", "w") as archive:
        archive.writestr("glove.6B.1d.txt", "the 0.5\n")
        archive.writestr("glove.6B.2d.txt", GLOVE)
    with fake_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.publish(files_in(tmp_path) | {"glove.840B.300d.zip": b"unwanted"})
        vocabulary = Vocabulary.closed(["door"], NAME)
    assert hub.downloads == ["glove.6B.zip"] and vocabulary.vectors[-1].tolist() == [-1, 2]
