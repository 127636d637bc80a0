"""Sentences as the model reads them: ids, word vectors, or a text encoder's token features."""

from collections.abc import Sequence

import numpy as np

from hlgt_jax.config import Config
from input_pipeline.features.store import Store
from input_pipeline.text.vocabulary import Vocabulary, split_words
from whenwhat_core.nn.tokens import PADDING


class Words:
    """A list of sentences. `lengths` counts their words or tokens."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, config: Config) -> None:
        most = config.data.max_words
        self.cut, self.wordless = np.greater(lengths, most), np.equal(lengths, 0)
        self.lengths = np.clip(lengths, 1, most).astype(np.int32)

    def take(self, sentences: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """[...] -> words [..., N] or [..., N, E], and their counts [...]. A -1 is padding."""
        lengths = self.lengths[sentences] * (sentences >= 0)
        return self._words(sentences, lengths, length), lengths

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        raise NotImplementedError


class VocabularyWords(Words):
    def __init__(self, texts: Sequence[str], vocabulary: Vocabulary, config: Config) -> None:
        words = [split_words(text) for text in texts]
        super().__init__([len(sentence) for sentence in words], config)
        self._vocabulary, self._ids = vocabulary, vocabulary.ids(words, self.lengths.max())

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        ids = self._ids[sentences].take(np.arange(length), axis=-1, mode="clip")
        ids = np.where(np.arange(length) < lengths[..., None], ids, PADDING)
        return self._vocabulary.inputs(ids)


class TokenFeatures(Words):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(store.lengths, config)
        self._store = store

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        words = np.zeros((*sentences.shape, length, self._store[0].shape[1]), np.float16)
        for place in zip(*np.nonzero(lengths), strict=True):
            words[place][: lengths[place]] = self._store[sentences[place]][: lengths[place]]
        return words
