"""Reading text and JSON as people save them, and replacing a file in one step."""

import contextlib
import hashlib
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import TEXT_BYTES
from whenwhat_core.io.paths import in_bucket

Content = bytes | Iterable[bytes]  # whole, or in pieces, as an open file gives them

_NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks
_BINARY_STARTS = {
    b"PK\x03\x04": "a zip file or a workbook, not text",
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


def read_bytes(path: Path) -> bytes:
    """The content of a file or a pipe, unless it is over `TEXT_BYTES`."""
    too_large = InputError(f"{path} is over the limit of {TEXT_BYTES >> 20} MB for such a file.")
    with path.open("rb") as file:
        if file.seekable():
            if file.seek(0, io.SEEK_END) > TEXT_BYTES:
                raise too_large
            file.seek(0)
        content = file.read(TEXT_BYTES + 1)
    if len(content) > TEXT_BYTES:
        raise too_large
    return content


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def decode_text(content: bytes, path: Path) -> str:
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
        return [(f"item {number}", item) for number, item in enumerate(values[0][1], start=1)]
    return [(f"line {line}", value) for line, value in values]


def checked[T](value: Any, form: type[T], place: object) -> T:
    """Converts a JSON value to the type `form`. An error message starts with `place`."""
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}") from None


def one_json_value(text: str, path: Path) -> Any:
    (_, value), *others = json_values(text, path)
    if others:
        raise InputError(f"{path}, line {others[0][0]}: the file should hold one JSON value.")
    return value


def read_json[T](path: Path, form: type[T]) -> T:
    return checked(one_json_value(read_text(path), path), form, path)


def has_json_keys(path: Path, *keys: str) -> bool:
    """Whether the path is a file that holds a JSON object with those keys."""
    try:
        return path.is_file() and read_json(path, dict[str, Any]).keys() >= set(keys)
    except (InputError, PermissionError):
        return False


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Adds the file's name to an error such as a full disk's, which has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def sync(path: Path) -> None:
    """Waits until the file is on the disk, where a power cut cannot empty it."""
    with writing(path), path.open("ab") as file:
        os.fsync(file.fileno())


def _pieces(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def replace_file(path: Path, content: Content) -> None:
    """Writes so that a reader, or a crash, finds either the old content or the new."""
    if in_bucket(path):  # a write to a bucket is atomic already
        path.write_bytes(b"".join(_pieces(content)))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # A random name, so that it is neither a user's file nor another process's.
    partial = path.with_name(f".whenwhat-{os.urandom(8).hex()}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.writelines(_pieces(content))
            if path.is_file():
                partial.chmod(path.stat().st_mode & 0o777)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_output(path: Path, content: Content) -> None:
    """Writes to a path that the user named, which may be a symlink, a pipe or a device."""
    if in_bucket(path):
        replace_file(path, content)
    elif _is_stdout(path):  # opening it again would empty a file that the shell appends to
        with writing(path), os.fdopen(os.dup(1), "wb") as stdout:
            stdout.writelines(_pieces(content))
    elif path.exists() and not path.is_file():
        with writing(path), path.open("wb") as file:
            file.writelines(_pieces(content))
    else:
        replace_file(path.resolve(), content)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or standard output, where writing replaces nothing."""
    return not in_bucket(path) and path.exists() and (not path.is_file() or _is_stdout(path))


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if in_bucket(path):
        return
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only.")
    if not path.exists():
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{path} cannot be written, since {folder} is no writable folder.")


def _is_stdout(path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(1))


def indented_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(path: Path, value: Any) -> None:
    replace_file(path, indented_json(value))


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    replace_file(path, msgspec.json.Encoder().encode_lines(values))
