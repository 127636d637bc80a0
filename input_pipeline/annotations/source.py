"""Opening a file of annotations: text or a workbook, whole or the part that `FILE:PART` names."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.annotations.workbooks import Cell, is_workbook, read_workbook
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import decode_text, json_records, one_json_value, read_bytes

# Also below a comment or a code fence, so that the error is about that line.
_JSON_START = re.compile(r"\s*((#|//|```).*\n\s*)?(\{|\[\s*[{\[\]])")


class Source(NamedTuple):
    path: Path  # as the user gave it, for messages
    part: str  # a split of a JSON file, or a sheet of a workbook; empty for the whole file
    text: str  # empty for a workbook
    sheets: dict[str, list[list[Cell]]]  # empty for text

    @property
    def is_json(self) -> bool:
        return bool(_JSON_START.match(self.text))

    def json_value(self) -> Any:
        value = one_json_value(self.text, self.path)
        return _chosen(value, self.part, self.path) if self.part else value

    def json_records(self) -> list[tuple[str, Any]]:
        """The values of JSON Lines or the items of an array, each with its place in the file."""
        if not self.part:
            return json_records(self.text, self.path)
        if isinstance(value := self.json_value(), list):
            return [(f"item {number}", item) for number, item in enumerate(value, start=1)]
        return [(self.part, value)]


def split_part(path: Path) -> tuple[Path, str]:
    """`tacos.json:train` -> (`tacos.json`, "train"), unless a file has that whole name."""
    name, _, part = path.name.rpartition(":")
    if name and part and not path.exists():
        return path.parent / name, part
    return path, ""


def read_source(path: Path) -> Source:
    file, part = split_part(path)
    content = read_bytes(file)
    if is_workbook(content):
        sheets = read_workbook(content, file, with_hidden=bool(part))
        return Source(path, part, "", {part: _chosen(sheets, part, path)} if part else sheets)
    source = Source(path, part, decode_text(content, file), {})
    if not source.text.strip():
        raise InputError(f"{file} is empty.")
    if part and not source.is_json:
        raise InputError(f"{path}: {file.name} has no splits or sheets. Leave out `:{part}`.")
    return source


def several_parts(path: Path, kind: str, names: list[str]) -> InputError:
    """The error for a file whose splits or sheets would be mixed if it were read whole."""
    return InputError(
        f"{path} holds the {kind} {first_few(names)}. Name one, as in `{path}:{names[0]}`."
    )


def _chosen(parts: Any, name: str, path: Path) -> Any:
    if not isinstance(parts, Mapping):
        raise InputError(f"{path}: the file has no splits. Leave out `:{name}`.")
    if name not in parts:
        raise InputError(f"{path}: the file has no `{name}`, only {first_few(list(parts))}.")
    return parts[name]
