"""Whisper's decoding, with a tiny generated model. tests/parity compares its numbers."""

import jax
import msgspec
import numpy as np
import pytest

from benchmarks.generated_whisper import Size, write_whisper
from tests.support.tiny_backbones import write_backbone
from whenwhat_core.backbones import recognizer as recognizing
from whenwhat_core.backbones.families import has_image_tower
from whenwhat_core.backbones.recognizer import Recognizer
from whenwhat_core.backbones.whisper import FRAME, SpecialTokens
from whenwhat_core.backbones.whisper_decoding import Text, allowed_tokens
from whenwhat_core.errors import InputError

SIZE = Size(8, 2, 1, 1, bands=4, frames=40, max_tokens=16, words=12, languages=2)
# Words are 0 to 3, and timestamps start at 10.
SPECIAL = SpecialTokens(5, 4, 9, [3], {"<|en|>": 6}, {"transcribe": 7})
PROMPT = [5, 6, 7]


def text_of(tokens, frames=30, speech=1.0, log_probability=0.0):
    padded = np.array(tokens + [5] * (32 - len(tokens)))
    return Text(padded, np.full(32, log_probability), len(tokens) - 1, frames, speech, False)


@pytest.mark.parametrize(
    ("tokens", "allowed"),
    [
        ([5], [6]),
        ([5, 6], [7]),
        (PROMPT, [*range(10, 16)]),  # a start, but not in the last half second
        ([*PROMPT, 12], [0, 1, 2]),  # an open segment must get its words
        ([*PROMPT, 12, 0], [0, 1, 2, 4, *range(13, 41)]),  # no time beyond the sound
        ([*PROMPT, 12, 0, 14], [4, 14, 15]),
        ([*PROMPT, 12, 0, 20], [4]),
        ([*PROMPT, 12, *[0, 1] * 5], [0, 1, 2, 4, *range(13, 41)]),
        ([*PROMPT, 12, *[0, 1] * 5, 0], [0, 2, 4, *range(13, 41)]),  # a fifth 0 1 0 1
    ],
)
def test_the_tokens_that_may_follow(tokens, allowed):
    rule = jax.jit(lambda text: allowed_tokens(text, SPECIAL, 50))
    assert np.flatnonzero(rule(text_of(tokens))).tolist() == allowed


def test_windows_that_join_a_running_batch_decode_as_they_do_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(recognizing, "_MOST_WINDOWS_ON_CPU", 4)
    recognizer = Recognizer(write_whisper(tmp_path, SIZE, deviation=0.7))
    # Without the later timestamps, which would end each window at once.
    late = range(recognizer.special.first_timestamp + 6, recognizer.model.vocabulary_size)
    recognizer.special = msgspec.structs.replace(recognizer.special, suppressed=[*late])
    recognizer.limits = recognizer.limits._replace(least_speech=0)
    rng = np.random.default_rng(0)
    windows = [rng.normal(0, 4.0**-n, (40 - 3 * n) * FRAME).astype("f") for n in range(11)]
    windows.insert(5, None)
    together = [*recognizer.decode(windows)]
    assert together.pop(5) is windows.pop(5) is None
    lengths = [int(text.position) for text in together]
    assert len(set(lengths)) > 1 and sum(lengths) > 4 * SIZE.max_tokens  # so the ring wraps
    for window, text in zip(windows, together, strict=True):
        (alone,) = recognizer.decode([window])
        assert text.tokens.tolist() == alone.tokens.tolist()
        np.testing.assert_allclose(text.log_probabilities, alone.log_probabilities, atol=1e-4)


def test_tokens_become_segments_unless_nothing_was_said(tmp_path, monkeypatch):
    write_backbone(tmp_path, "bert")  # for its tokenizer
    recognizer = Recognizer(write_whisper(tmp_path, SIZE))
    recognizer.special = SPECIAL
    monkeypatch.setattr(recognizing.Tokenizer, "decode", lambda _, ids: str(ids))
    tokens = [*PROMPT, 11, 0, 1, 13, 14, 2, 4]
    assert recognizer.segments(text_of(tokens)) == [(1, 3, "[0, 1]"), (4, 30, "[2]")]
    assert recognizer.segments(text_of(tokens, speech=0.5, log_probability=-0.2))
    assert not recognizer.segments(text_of(tokens, speech=0.5, log_probability=-0.8))
    assert recognizer.segments(text_of(tokens, speech=0.9, log_probability=-1.5))
    assert not recognizer.segments(text_of([*PROMPT, 11, *[0, 1] * 4, 13], speech=0.7))


def test_a_model_of_the_wrong_kind_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a speech model"):
        Recognizer(write_backbone(tmp_path, "bert"))
    with pytest.raises(InputError, match="transcribes speech"):
        has_image_tower(write_whisper(tmp_path, SIZE))
