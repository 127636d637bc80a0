"""Splitting sentences into words, in any script, and joining words again."""

import unicodedata
from collections.abc import Iterable

import regex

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
    return (_COMPOUND if compounds else _WORD).findall(folded(text))


def folded(text: str) -> str:
    """In lower case, and with one form for characters that Unicode can write in several."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def join_words(words: Iterable[str]) -> str:
    return _SPACE_WITHIN_SCRIPT.sub("", " ".join(words))
