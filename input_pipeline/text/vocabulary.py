"""From sentences to words, and from words to the ids and fixed vectors that a run keeps."""

import io
import logging
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence, Set
from pathlib import Path

import numpy as np
import regex

from input_pipeline import audit
from input_pipeline.features.readers import read_array_file
from whenwhat_core.backbones.hub import is_hub_name, open_repository
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import as_text, read_json, replace_file, write_json
from whenwhat_core.io.paths import as_path, openable
from whenwhat_core.nn.masking import PADDING, UNKNOWN
from whenwhat_core.runs.folder import RunFolder

logger = logging.getLogger(__name__)

RESERVED = ("<padding>", "<unknown>")
# Besides the data's own words, a run keeps this many of the commonest, from the top of the file,
# for sentences that are typed later.
SPARE_WORDS = 50_000
# The file that is taken from a repository on the hub, such as stanfordnlp/glove.
HUB_FILE = "glove.6B.zip"

# Scripts that are written without spaces are split into characters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]+"
_WORD = regex.compile(rf"(?=[{_UNSPACED}])\X|(?<=\w)'s\b|{_LETTERS}|\p{{So}}", regex.V1)
# The same, but "t-shirt", "man's" and Kinetics-GEBC's marker "/0" are one word each.
_COMPOUND = regex.compile(
    rf"(?=[{_UNSPACED}])\X|(?<!\w)/\d\b|{_LETTERS}(?:['\-/]{_LETTERS})*|\p{{So}}", regex.V1
)
_SPACE_WITHIN_SCRIPT = regex.compile(rf"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


def split_words(text: str, *, compounds: bool = False) -> list[str]:
    """Lower-case words in any script, without punctuation."""
    return (_COMPOUND if compounds else _WORD).findall(_folded(text))


def _folded(text: str) -> str:
    """In lower case, and with one form for characters that Unicode can write in several."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def join_words(words: Iterable[str]) -> str:
    return _SPACE_WITHIN_SCRIPT.sub("", " ".join(words))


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
        vectors = _vectors_for(training, others, str(word_vectors), SPARE_WORDS)
        return Vocabulary._with_vectors(list(vectors), vectors)

    @staticmethod
    def closed(words: Sequence[str], word_vectors: str | Path) -> "Vocabulary":
        """For a model's output. It holds exactly these words, whether or not they have vectors."""
        if not word_vectors:
            logger.info("No data.word_vectors: learning embeddings for %d words.", len(words))
            return Vocabulary([*RESERVED, *words])
        return Vocabulary._with_vectors(
            words, _vectors_for(set(words), set(), str(word_vectors), 0)
        )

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


def _text_file(path: Path) -> Path | zipfile.Path:
    """The file itself or, from one of GloVe's archives, the largest file in it."""
    if path.suffix != ".zip":
        return path
    try:
        archive = zipfile.ZipFile(openable(path))
        return zipfile.Path(
            archive, max(archive.infolist(), key=lambda file: file.file_size).filename
        )
    except (zipfile.BadZipFile, ValueError):
        raise InputError(f"{path} is not a whole zip file of word vectors.") from None


def read_word_vectors(
    path: Path, wanted: Collection[str], spare: int = SPARE_WORDS
) -> dict[str, np.ndarray]:
    """The vectors of the wanted words and of the first `spare` lines of a GloVe text file."""
    vectors: dict[str, np.ndarray] = {}
    other_cases: dict[str, np.ndarray] = {}
    width = 0
    # A few entries of the published files are not UTF-8; they match no word either way.
    with as_text(_text_file(path).open("rb"), errors="replace") as file:
        for number, line in enumerate(file, start=1):
            head = line.split(None, 1)
            if not head or (width and number > spare and _folded(head[0]) not in wanted):
                continue
            fields = line.split()
            if not width and len(fields) == 2 and all(map(str.isdigit, fields)):
                continue  # word2vec's and fastText's header: a count and a width
            width = width or len(fields) - 1
            word = " ".join(fields[:-width])  # the 840B file has words with spaces in them
            if not word and len(fields) == width and _is_number(fields[0]):
                continue  # the word is itself a kind of space
            try:
                vector = np.array(fields[-width:], np.float32)
                whole = word and not (len(fields) > width + 1 and _is_number(fields[-width - 1]))
                if not whole or not (np.abs(vector) <= np.finfo(np.float16).max).all():
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected a word and {width or 'its'} numbers with "
                    "spaces between them, as in a GloVe text file."
                ) from None
            # Sentences are folded, so "Paris" serves for "paris" if the file has no "paris".
            (vectors if word == _folded(word) else other_cases).setdefault(_folded(word), vector)
    vectors |= {word: vector for word, vector in other_cases.items() if word not in vectors}
    if not vectors:
        raise InputError(f"{path} holds no word vectors.")
    return vectors


def _vectors_for(
    training: Set[str], others: Set[str], name: str, spare: int
) -> dict[str, np.ndarray]:
    """From a file or a hub name. The words that have no vector are noted in the audit."""
    path = open_repository(name).get([HUB_FILE])[0] if is_hub_name(name) else as_path(name)
    vectors = read_word_vectors(path, training | others, spare)
    missing = sorted(training - vectors.keys())
    if len(missing) == len(training):
        raise InputError(f"{path} has none of the training words: {first_few(missing)}")
    audit.note(f"of {len(training):,} training words, those with no vector", missing)
    audit.note("val and test words with no vector", sorted(others - training - vectors.keys()))
    return vectors


def _is_number(field: str) -> bool:
    return bool(regex.fullmatch(r"-?\d+\.\d+(e-?\d+)?", field))
