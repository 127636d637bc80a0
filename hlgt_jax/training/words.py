"""Sentences as the model reads them: ids, word vectors, or a text encoder's token features."""

from collections.abc import Sequence

import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.inputs import Sentences
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.store import Store
from input_pipeline.text.rows import sentence_words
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
        words = self._words(sentences, lengths, length)
        return Sentences(words, lengths, videos.astype(np.int32), *self._in_rows_space(sentences))

    def for_formula(self, sentence: int) -> Sentences:
        """A batch of one, with only what the formula reads."""
        nothing = np.zeros(1, np.int32)
        return Sentences(nothing, nothing, nothing, *self._in_rows_space(np.array([sentence])))

    def _in_rows_space(self, sentences: np.ndarray) -> tuple[np.ndarray, ...]:
        return ()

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
    def __init__(
        self, texts: Sequence[str], store: Store, text: Recipe, features: Recipe, config: Config
    ) -> None:
        self._texts, self._store, self._paired = texts, store, text.paired_stream
        self._streams = features.streams
        super().__init__(store.lengths - (self._paired is not None), config)

    def _in_rows_space(self, sentences: np.ndarray) -> tuple[np.ndarray, ...]:
        """The embeddings and any hashed words, each as wide as a row and 0 in other columns."""
        if self._paired is None:
            return ()
        edges = np.cumsum([0, *(stream.width for stream in self._streams)])
        (first, last), columns = edges[self._paired :][:2], self._streams[self._paired].word_columns
        embeddings, words = np.zeros((2, *sentences.shape, edges[-1]), np.float16)
        for place in zip(*np.nonzero(sentences >= 0), strict=True):
            embedding = self._store[sentences[place]][-1, : last - columns - first]
            embeddings[place][first : last - columns] = embedding
            if columns:
                text = self._texts[sentences[place]]
                words[place][last - columns : last] = sentence_words(text, columns)
        return (embeddings, words) if columns else (embeddings,)

    def _words(self, sentences: np.ndarray, lengths: np.ndarray, length: int) -> np.ndarray:
        words = np.zeros((*sentences.shape, length, self._store[0].shape[1]), np.float16)
        for place in zip(*np.nonzero(lengths), strict=True):
            words[place][: lengths[place]] = self._store[sentences[place]][: lengths[place]]
        return words
