"""The vocabulary that a run keeps: its words, their ids and their fixed vectors."""

import io
import logging
from collections.abc import Sequence, Set
from pathlib import Path

import numpy as np

from input_pipeline.features.readers import read_array_file
from input_pipeline.text.splitting import join_words, split_words
from input_pipeline.text.word_vectors import SPARE_WORDS, read_word_vectors, vectors_for
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, replace_file, write_json
from whenwhat_core.nn.masking import PADDING, UNKNOWN
from whenwhat_core.runs.folder import RunFolder

__all__ = [
    "PADDING",
    "RESERVED",
    "UNKNOWN",
    "Vocabulary",
    "join_words",
    "read_word_vectors",
    "split_words",
]

logger = logging.getLogger(__name__)

RESERVED = ("<padding>", "<unknown>")


class Vocabulary:
    """Words with their ids and, if they came from a file, their fixed vectors."""

    def __init__(self, words: Sequence[str], vectors: np.ndarray | None = None) -> None:
        self.words = list(words)  # by id
        self.vectors = vectors  # float16 [words, E]; zeros for padding and for unknown words
        self._ids = {word: index for index, word in enumerate(self.words)}

    @staticmethod
    def build(training: Set[str], others: Set[str], word_vectors: str | Path) -> "Vocabulary":
        """For a model's input. With fixed vectors, it also knows words that training never saw."""
        if not word_vectors:
            return Vocabulary.closed(sorted(training), "")
        vectors = vectors_for(training, others, str(word_vectors), SPARE_WORDS)
        return Vocabulary._with_vectors(list(vectors), vectors)

    @staticmethod
    def closed(words: Sequence[str], word_vectors: str | Path) -> "Vocabulary":
        """With exactly these words, as a model that writes them needs."""
        if not word_vectors:
            logger.info("No data.word_vectors: learning embeddings for %d words.", len(words))
            return Vocabulary([*RESERVED, *words])
        return Vocabulary._with_vectors(words, vectors_for(set(words), set(), str(word_vectors), 0))

    @staticmethod
    def _with_vectors(words: Sequence[str], vectors: dict[str, np.ndarray]) -> "Vocabulary":
        words, blank = [*RESERVED, *words], np.zeros_like(next(iter(vectors.values())))
        return Vocabulary(words, np.array([vectors.get(word, blank) for word in words], np.float16))

    def matches(self, other: "Vocabulary") -> bool:
        return self.words == other.words and np.array_equal(self.vectors, other.vectors)  # type: ignore[arg-type]

    def after(self, earlier: "Vocabulary") -> "Vocabulary":
        """The words of an earlier run under their ids there, and then the new ones."""
        new = [index for index, word in enumerate(self.words) if word not in earlier]
        words = earlier.words + [self.words[index] for index in new]
        if self.vectors is None and earlier.vectors is None:
            return Vocabulary(words)
        if self.vectors is not None and earlier.vectors is not None:
            shared = [word for word in self.words if word in earlier]
            ours, theirs = (
                each.inputs(each.ids([shared], len(shared))) for each in (self, earlier)
            )
            if np.array_equal(ours, theirs):
                return Vocabulary(words, np.concatenate([earlier.vectors, self.vectors[new]]))
        raise InputError("train.init_from had other word vectors. Use its data.word_vectors.")

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def ids(self, sentences: Sequence[Sequence[str]], length: int) -> np.ndarray:
        """[sentences, length], cut or padded. A sentence with no words is one unknown word."""
        ids = np.full((len(sentences), length), PADDING, np.int32)
        for row, words in zip(ids, sentences, strict=True):
            known = [self._ids.get(word, UNKNOWN) for word in words[:length]] or [UNKNOWN]
            row[: len(known)] = known
        return ids

    def inputs(self, ids: np.ndarray) -> np.ndarray:
        """What a model reads: fixed vectors if there are any, or ids for it to embed."""
        return ids if self.vectors is None else self.vectors[ids]

    def save(self, run: RunFolder) -> None:
        write_json(run.vocabulary_file, self.words)
        if self.vectors is not None:
            content = io.BytesIO()
            np.save(content, self.vectors)
            replace_file(run.word_vectors_file, content.getvalue())

    @staticmethod
    def load(run: RunFolder, *, with_vectors: bool) -> "Vocabulary":
        vectors = read_array_file(run.word_vectors_file) if with_vectors else None
        return Vocabulary(read_json(run.vocabulary_file, list[str]), vectors)
