"""Sentences as the model reads them: ids, word vectors, or a text encoder's token features."""

from collections.abc import Sequence

import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.inputs import Sentences
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.store import Store
from input_pipeline.text.vocabulary import Vocabulary, split_words
from whenwhat_core.nn.masking import PADDING


class Words:
    """A list of sentences. `lengths` counts their words or tokens."""

    def __init__(self, lengths: Sequence[int] | np.ndarray, config: Config) -> None:
        most = config.data.max_words
        self.cut, self.wordless = np.greater(lengths, most), np.equal(lengths, 0)
        self.unknown = np.zeros_like(self.cut)  # whether the run knows none of its words
        self.lengths = np.clip(lengths, 1, most).astype(np.int32)

    def take(self, sentences: np.ndarray, length: int, videos: np.ndarray) -> Sentences:
        """Those sentences [...], which are about `videos` [...]. A -1 is padding."""
        lengths = self.lengths[sentences] * (sentences >= 0)
        words, embeddings = self._words(sentences, lengths, length), self._embeddings(sentences)
        return Sentences(words, lengths, videos.astype(np.int32), embeddings)

    def _embeddings(self, sentences: np.ndarray) -> np.ndarray | None:
        return None

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        raise NotImplementedError


class VocabularyWords(Words):
    def __init__(self, texts: Sequence[str], vocabulary: Vocabulary, config: Config) -> None:
        words = [split_words(text) for text in texts]
        super().__init__([len(sentence) for sentence in words], config)
        self._vocabulary, self._ids = vocabulary, vocabulary.ids(words, int(self.lengths.max()))
        self.unknown = np.array([not any(w in vocabulary for w in each) for each in words])

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        ids = self._ids[sentences].take(np.arange(length), axis=-1, mode="clip")
        ids = np.where(np.arange(length) < lengths[..., None], ids, PADDING)
        return self._vocabulary.inputs(ids)


class TokenFeatures(Words):
    def __init__(self, store: Store, text: Recipe, features: Recipe, config: Config) -> None:
        self._store, self._paired = store, text.paired_stream
        self._widths = [stream.width for stream in features.streams]
        super().__init__(store.lengths - (self._paired is not None), config)

    def embedding(self, sentence: int) -> np.ndarray:
        """As wide as a row of features, and zero outside the stream that shares its space."""
        parts = [np.zeros(width, np.float16) for width in self._widths]
        if self._paired is not None and sentence >= 0:
            parts[self._paired] = self._store[sentence][-1, : self._widths[self._paired]]
        return np.concatenate(parts)

    def _embeddings(self, sentences: np.ndarray) -> np.ndarray | None:
        if self._paired is None:
            return None
        return np.reshape([*map(self.embedding, sentences.flat)], (*sentences.shape, -1))

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        words = np.zeros((*sentences.shape, length, self._store[0].shape[1]), np.float16)
        for place in zip(*np.nonzero(lengths), strict=True):
            words[place][: lengths[place]] = self._store[sentences[place]][: lengths[place]]
        return words
