"""The default speech model, with its published weights."""

import numpy as np

from input_pipeline.speech.windows import windows
from tests.support.wordless_sounds import wordless_sounds
from whenwhat_core.backbones.hub import SPEECH_MODEL
from whenwhat_core.backbones.recognizer import Recognizer


def test_a_minute_each_of_silence_tones_noise_and_music_gives_no_words():
    recognizer = Recognizer(SPEECH_MODEL)
    sound = np.concatenate([*wordless_sounds(60, seed=2).values()])
    cut = windows(np.split(sound, 84), recognizer.model.frames)
    texts = [*recognizer.decode(window.samples for window, _ in cut if window)]
    assert len(texts) >= 8  # all but the steady sounds reach the network
    assert [segment for text in texts for segment in recognizer.segments(text)] == []
