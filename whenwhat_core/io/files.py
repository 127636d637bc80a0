"""Reading text and JSON as people save them, and replacing a file in one step."""

import contextlib
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import TEXT_BYTES
from whenwhat_core.io.paths import in_bucket

T = TypeVar("T")

_NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks
_BINARY_STARTS = {
    b"PK\x03\x04": "a workbook or a zip file. Save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it",
}


def digest(*values: object) -> str:
    """A short name for values that can be written as JSON."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


def as_text(file: Any, errors: str = "strict") -> io.TextIOWrapper:
    """A binary file as UTF-8 or UTF-16 text, with any kind of line ending."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        if file.seekable() and file.seek(0, io.SEEK_END) > TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {TEXT_BYTES >> 20} MB for such a file.")
        if file.seekable():
            file.seek(0)
        content = file.read(TEXT_BYTES)
    for start, kind in _BINARY_STARTS.items():
        if content.startswith(start):
            raise InputError(f"{path} is {kind}.")
    try:
        return as_text(io.BytesIO(content)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8 (in Excel, CSV UTF-8)."
        ) from None


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers as an editor shows them."""
    lines = enumerate((line.strip().lstrip("\ufeff") for line in text.split("\n")), start=1)
    return [(number, line) for number, line in lines if line]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice, so one of its values would be lost")
    return value


def json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, with the line on which it starts."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            if text.find("\\ud", start, end) >= 0:
                msgspec.json.encode(value)  # refuses half of a surrogate pair
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"{path}, {place}: not valid JSON. {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, from line {line}: {error}.") from None
        yield line, value
    if not end:
        raise InputError(f"{path} is empty.")


def json_records(text: str, path: Path) -> list[tuple[str, Any]]:
    """The objects of JSON Lines, or of one JSON array, each with its place in the file."""
    values = list(json_values(text, path))
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"item {number}", row) for number, row in enumerate(values[0][1], start=1)]
    return [(f"line {line}", row) for line, row in values]


def checked(value: Any, form: type[T], place: object) -> T:
    """The value in that form; `place` starts the message if it does not fit."""
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}") from None


def one_json_value(text: str, path: Path) -> Any:
    (_, value), *others = json_values(text, path)
    if others:
        raise InputError(f"{path}, line {others[0][0]}: the file should hold one JSON value.")
    return value


def read_json(path: Path, form: type[T]) -> T:
    return checked(one_json_value(read_text(path), path), form, path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Adds the file's name to an error such as a full disk's, which has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def replace_file(path: Path, content: bytes) -> None:
    """Writes so that a reader, or a crash, finds either the old content or the new."""
    if in_bucket(path):  # where every write is whole
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    replace_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    replace_file(path, msgspec.json.Encoder().encode_lines(values))
