"""Opening a file of annotations: text or a workbook, whole or the part that `FILE:PART` names."""

import datetime
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import decode_text, json_records, one_json_value, read_bytes

# A number is kept as one, so that nothing has to tell its decimal mark from a thousands mark.
Cell = str | float

# JSON is also recognised below a comment or a code fence, so that the error can name that line.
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
    if _is_workbook(content):
        sheets = _read_workbook(content, file, with_hidden=bool(part))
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


def _is_workbook(content: bytes) -> bool:
    """By the first bytes of a zip file (.xlsx, .ods) or of an OLE file (.xls)."""
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def _read_workbook(content: bytes, path: Path, *, with_hidden: bool) -> dict[str, list[list[Cell]]]:
    """Each sheet's rows, including any empty ones at the top."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and (with_hidden or sheet.visible == calamine.SheetVisibleEnum.Visible)
        }
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Save the sheet as CSV or, with no "
            "password, as .xlsx. If it is a zip file, unpack it."
        ) from None
    return {
        name: [
            [
                _cell(value.value if isinstance(value, calamine.CellError) else value)
                for value in row
            ]
            for row in rows
        ]
        for name, rows in sheets.items()
    }


def cell_text(cell: Cell) -> str:
    """A number reads as the spreadsheet shows it: the video 17 is `17`, not `17.0`."""
    if isinstance(cell, str):
        return cell.strip().lstrip("\ufeff")
    return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"


def _cell(value: object) -> Cell:
    """A cell that is formatted as a time becomes h:mm:ss, as it would in a CSV file."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta) and value >= datetime.timedelta(0):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return clock.removesuffix(".000")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return str(value)
