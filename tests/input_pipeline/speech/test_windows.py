"""From generated sound to windows, and from what is heard in them to timed sentences."""

import itertools
import tracemalloc

import numpy as np
import pytest

from input_pipeline.speech.sentences import Sentences
from input_pipeline.speech.windows import windows
from whenwhat_core.backbones.recognizer import Segment

RATE = 16_000


def babble(seconds, *spans):
    """A quiet hiss and, in the spans, a tone that swells four times a second, as syllables do."""
    time = np.arange(seconds * RATE) / RATE
    is_on = np.any([(start <= time) & (time < end) for start, end in spans], 0)
    voice = 0.2 * np.sin(2000 * time) * np.sin(4 * np.pi * time) ** 4
    return (is_on * voice + np.random.default_rng(0).normal(0, 1e-3, len(time))).astype("f")


def cut(sound):
    return [each for each, _ in windows(np.split(sound, len(sound) // RATE), 1500) if each]


def test_silence_and_steady_sound_give_no_window():
    hum = np.sin(np.arange(60 * RATE) / 5).astype("f")
    assert not cut(hum * 0) and not cut(hum) and not cut(hum * np.nan)
    assert not cut(100 * babble(60, (0, 0)))


def test_windows_hold_all_sound_once_and_end_in_pauses():
    spans = [(50, 60), (62, 76), (77, 90), (200, 203)]
    found = cut(sound := babble(220, *spans))
    expected = [(50, 76.5), (76.5, 90), (200, 203)]
    np.testing.assert_allclose([each.span for each in found], expected, atol=0.6)
    frames = np.concatenate([each.frames for each in found])
    assert (np.diff(frames) > 0).all() and not any(each.is_cut for each in found)
    assert {n for a, b in spans for n in range(50 * a, 50 * b)} <= set(frames)
    assert 50 * 61 not in frames  # a pause within a window is shortened
    for each in found:
        assert np.array_equal(each.samples, sound.reshape(-1, 320)[each.frames].ravel())


def test_sentences_get_the_times_of_their_sound():
    (window,) = cut(babble(40, (5, 8), (10, 13), (15, 21)))
    sentences = Sentences()
    # The model's times are rough, and its segments are not sentences.
    texts = " Mr. Lee came in. We all sat down. Then he spoke and", " we listened.", " ..."
    edges = itertools.pairwise([0, 520, len(window.frames) - 5, len(window.frames)])
    sentences.add(window, [Segment(*edge, text) for edge, text in zip(edges, texts, strict=True)])
    starts, ends, said = zip(*sentences.cues(), strict=True)
    assert said == ("Mr. Lee came in.", "We all sat down.", "Then he spoke and we listened.")
    np.testing.assert_allclose([starts, ends], [[5, 10, 15], [8, 13, 21]], atol=0.1)


@pytest.mark.parametrize(
    ("before", "after", "whole"),
    [
        (" We met at the inter", " et at the interview.", " We met at the interview."),
        ("我们在北京的大", "门在北京的大学见面。", "我们在北京的大学见面。"),
        (" Nothing is", " shared here.", " Nothing is shared here."),
    ],
)
def test_a_word_across_the_edge_of_a_window_is_kept_once(before, after, whole):
    first, second = cut(babble(40, (0, 40)))
    assert first.is_cut and (first.span, second.span) == ((0, 30), (27, 40))
    sentences = Sentences()
    sentences.add(first, [Segment(0, 1200, " Hello."), Segment(1200, 1500, before)])
    sentences.add(second, [Segment(0, 300, after)])
    assert [cue.text for cue in sentences.cues()] == ["Hello.", whole.strip()]
    assert sentences.cues()[1][:2] == pytest.approx((24, 33), abs=0.1)


def test_memory_does_not_grow_with_the_sound():
    piece, peaks = babble(10, (1, 8)), []
    for count in (10, 100):
        tracemalloc.start()
        settled = sum(seconds for _, seconds in windows(itertools.repeat(piece, count), 1500))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert settled == pytest.approx(10 * count)
    assert peaks[1] < 1.1 * peaks[0]
