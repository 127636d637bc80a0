"""Sentences as the model reads them: ids, word vectors, or a text encoder's token features."""

from collections.abc import Sequence

import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.inputs import round_up
from input_pipeline.store import Store
from input_pipeline.text import PADDING, Vocabulary, split_words


class Words:
    """A list of sentences. `lengths` counts their words or tokens."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, config: Config, multiple: int) -> None:
        most = config.data.max_words
        self.cut, self.wordless = np.greater(lengths, most), np.equal(lengths, 0)
        self.lengths = np.clip(lengths, 1, most).astype(np.int32)
        self.length = round_up(self.lengths.max(), multiple or config.model.phrase_stride)

    def take(self, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[...] -> words [..., N] or [..., N, E], and their counts [...]. A -1 is padding."""
        lengths = self.lengths[sentences] * (sentences >= 0)
        return self._words(sentences, lengths), lengths

    def _words(self, sentences: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class VocabularyWords(Words):
    def __init__(
        self, texts: Sequence[str], vocabulary: Vocabulary, config: Config, multiple: int = 0
    ) -> None:
        words = [split_words(text) for text in texts]
        super().__init__([len(sentence) for sentence in words], config, multiple)
        self._vocabulary, self._ids = vocabulary, vocabulary.ids(words, self.length)

    def _words(self, sentences: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        ids = np.where(np.arange(self.length) < lengths[..., None], self._ids[sentences], PADDING)
        return self._vocabulary.inputs(ids)


class TokenFeatures(Words):
    def __init__(self, store: Store, config: Config, multiple: int = 0) -> None:
        super().__init__(store.lengths, config, multiple)
        self._store = store

    def _words(self, sentences: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        words = np.zeros((*sentences.shape, self.length, self._store[0].shape[1]), np.float16)
        for place in zip(*np.nonzero(lengths), strict=True):
            words[place][: lengths[place]] = self._store[sentences[place]][: lengths[place]]
        return words
