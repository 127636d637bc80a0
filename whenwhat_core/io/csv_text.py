"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel assumes a code page
# Text that a spreadsheet would run as a formula, or take for a formula's error such as #N/A.
# Leading apostrophes count too, so that the one which `csv_line` adds can be told from the text's.
_FORMULA = re.compile(r"'*\s*([=+\-@]|#(N/A|[A-Z/0]+[?!])\s*$)")


def csv_line(row: Sequence[object], delimiter: str = ",") -> str:
    """Text that starts like a formula gets an apostrophe before it. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row
    )
    return text.getvalue()


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    return (BYTE_ORDER_MARK + "".join(map(csv_line, rows))).encode()


def unescape_formula(cell: str) -> str:
    """The text that `csv_line` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
