"""Writing CSV that is safe to open in a spreadsheet, and that reads back as it was written."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel assumes a code page
# Text that gets an apostrophe before it: what a spreadsheet would run as a formula or take for an
# error such as #N/A, and what starts with a space, which readers strip. It may already start with
# apostrophes, so that the added one can be told from the text's own.
_NEEDS_ESCAPE = re.compile(r"'*(\s+\S|[=+\-@]|#(N/A|[A-Z/0]+[?!])\s*$)")


def csv_line(row: Sequence[object], delimiter: str = ",") -> str:
    """Text that starts like a formula or with a space is escaped. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(
        f"'{cell}" if isinstance(cell, str) and _NEEDS_ESCAPE.match(cell) else cell for cell in row
    )
    return text.getvalue()


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    return (BYTE_ORDER_MARK + "".join(map(csv_line, rows))).encode()


def unescape_cell(cell: str) -> str:
    """The text that `csv_line` was given."""
    return cell.removeprefix("'") if _NEEDS_ESCAPE.match(cell) else cell
