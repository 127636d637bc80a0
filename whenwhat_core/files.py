"""Reading text, replacing a file in one step, and where rebuildable files are kept."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs

from whenwhat_core.errors import InputError

T = TypeVar("T")


def cache_folder() -> Path:
    """Holds prepared features and compiled programs. Deleting it loses nothing."""
    return Path(os.environ.get("WHENWHAT_CACHE") or platformdirs.user_cache_dir("whenwhat"))


def digest(*values: object) -> str:
    """A short name for values that can be written as JSON."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def parse_json(text: str | msgspec.Raw, form: type[T], place: object) -> T:
    """Decodes and checks JSON; `place` starts the message when either fails."""
    try:
        return msgspec.json.decode(text, type=form, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {error}") from None


def read_json(path: Path, form: type[T]) -> T:
    return parse_json(read_text(path), form, path)


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers as an editor shows them."""
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    return [(number, line) for number, line in lines if line]


def read_json_lines(path: Path, form: type[T]) -> list[T]:
    lines = numbered_lines(read_text(path))
    if not lines:
        raise InputError(f"{path} is empty.")
    return [parse_json(line, form, f"{path}, line {number}") for number, line in lines]


def replace_file(path: Path, content: bytes) -> None:
    """Writes so that a reader, or a crash, finds either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    replace_file(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    replace_file(path, msgspec.json.Encoder().encode_lines(values))
