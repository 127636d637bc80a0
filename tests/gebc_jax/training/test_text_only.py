"""The parts of training on captions alone. tests/hub trains such a run with SigLIP itself."""

from types import SimpleNamespace

import numpy as np
import pytest

from gebc_jax.extensions.sentence_memory import SentenceMemory
from gebc_jax.inputs import Frames
from gebc_jax.training.text_only import most_telling
from input_pipeline.annotations.boundaries import Boundary
from input_pipeline.text.embedding_cache import SAVED_TOGETHER, cached_embeddings


def test_each_video_gives_its_boundary_with_the_rarest_words():
    captions = {
        "a0": ("man", "standing", "walk"),
        "a1": ("man", "standing", "throw javelin"),
        "b0": ("javelin", "/0", "/1"),
        "b1": ("man", "standing", "walk"),
        "c0": ("man", "standing", "walk"),
    }
    boundaries = [Boundary(n, n[0], 1, 0, 2, None, own, 2) for n, own in captions.items()]
    boundaries.append(Boundary("d0", "d", 1, 0, 2, None, ("man", "throw", "javelin"), 2))
    assert [each.id for each in most_telling(boundaries, 1)] == ["a1", "b1", "c0", "d0"]


def test_frames_are_read_as_the_sentences_and_words_that_they_match():
    texts = np.eye(41, dtype=np.float32)[:40]
    memory = SentenceMemory.of(texts, texts, reserved=3)
    # The last channel is the gap between pictures and text.
    pictures = (0.1 * texts[[7, 7, 9, 9]] + np.eye(41)[40])[None]
    frames = Frames(pictures, np.array([[-2.5, -1.5, 1.5, 2.5]]), np.ones((1, 4), bool))
    projected = memory.project(frames).features[0]
    np.testing.assert_allclose(projected, memory.sentences[[7, 7, 9, 9]], atol=1e-3)
    bonus = memory.word_bonus(frames, np.array([[0, 1, 2]]))[0]
    assert [(np.flatnonzero(each) - 3).tolist() for each in bonus] == [[7, 9], [7], [9]]


def test_embedding_goes_on_where_it_was_stopped():
    seen = []

    def embed(texts):
        if len(seen) == SAVED_TOGETHER and not encoder.resumed:
            raise KeyboardInterrupt
        seen.extend(texts)
        return np.array([[float(text), 100] for text in texts])

    encoder = SimpleNamespace(
        embed=embed, name="", weights_id="x", embedding_width=2, resumed=False
    )
    texts = [str(number) for number in range(SAVED_TOGETHER + 5)] * 2
    with pytest.raises(KeyboardInterrupt):
        cached_embeddings(encoder, texts)
    encoder.resumed = True
    rows = cached_embeddings(encoder, texts)
    assert seen == texts[: SAVED_TOGETHER + 5]
    np.testing.assert_allclose(100 * rows[:, 0] / rows[:, 1], np.float32(texts), rtol=2e-3)
