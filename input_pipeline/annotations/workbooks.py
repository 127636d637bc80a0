"""The cells of Excel and OpenDocument workbooks, read by calamine."""

import datetime
import io
from pathlib import Path

from whenwhat_core.errors import InputError

# A number is kept as one, so that nothing has to tell its decimal mark from a thousands mark.
Cell = str | float


def is_workbook(content: bytes) -> bool:
    """By the first bytes of a zip file (.xlsx, .ods) or of an OLE file (.xls)."""
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_workbook(content: bytes, path: Path, *, with_hidden: bool) -> dict[str, list[list[Cell]]]:
    """Each sheet's rows, from the first."""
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
