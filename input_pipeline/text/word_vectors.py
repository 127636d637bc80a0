"""Reading word vectors from GloVe, word2vec and fastText text files."""

import zipfile
from collections.abc import Collection, Set
from pathlib import Path

import numpy as np
import regex

from input_pipeline import audit
from input_pipeline.text.splitting import folded
from whenwhat_core.backbones.hub import is_hub_name, open_repository
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import as_text
from whenwhat_core.io.paths import as_path, in_bucket

# Besides the data's own words, a run keeps this many of the commonest, from the top of the file,
# for sentences that are typed later.
SPARE_WORDS = 50_000
# The file that is taken from a repository on the hub, such as stanfordnlp/glove.
HUB_FILE = "glove.6B.zip"


def _text_file(path: Path) -> Path | zipfile.Path:
    """The file itself or, from one of GloVe's archives, the largest file in it."""
    if path.suffix != ".zip":
        return path
    try:
        archive = zipfile.ZipFile(path.open("rb") if in_bucket(path) else path)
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
            if not head or (width and number > spare and folded(head[0]) not in wanted):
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
            (vectors if word == folded(word) else other_cases).setdefault(folded(word), vector)
    vectors |= {word: vector for word, vector in other_cases.items() if word not in vectors}
    if not vectors:
        raise InputError(f"{path} holds no word vectors.")
    return vectors


def vectors_for(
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
