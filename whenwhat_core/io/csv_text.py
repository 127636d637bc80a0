"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Text that a spreadsheet would run as a formula. Leading apostrophes count too, so that the one
# which `encode_csv` adds can be told from the text's own.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Text that starts like a formula gets an apostrophe before it. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel assumes a code page


def unescape_formula(cell: str) -> str:
    """The text that `encode_csv` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
