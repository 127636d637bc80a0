"""The sheet in which the app keeps labels, and which `train` reads.

People edit it too. So it is read anew for each change, and only that label's lines are touched.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from input_pipeline.annotations.sentences import SENTENCES, sheet_sentences
from input_pipeline.annotations.sheets import Row, Table
from input_pipeline.annotations.source import Source
from input_pipeline.text.vocabulary import split_words
from whenwhat_core.errors import InputError
from whenwhat_core.io.catalogue import cache_folder
from whenwhat_core.io.csv_text import BYTE_ORDER_MARK, csv_line
from whenwhat_core.io.files import read_text, write_output
from whenwhat_core.io.limits import check_sentence
from whenwhat_core.io.printable import printable


class Label(NamedTuple):
    video: str
    start: float
    end: float
    sentence: str


class LabelSheet:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path} should end in .csv.")
        self.path = path

    def labels(self) -> list[Label]:
        return [label for label in _labels(self._read()) if label]

    def add(self, label: Label) -> Label:
        """Returns it as it is kept. One that is there already is not added again."""
        check_sentence(label.sentence, "The sentence")
        sentence = printable(" ".join(label.sentence.split()))
        label = Label(label.video, round(label.start, 2), round(label.end, 2), sentence)
        if not split_words(sentence):
            raise InputError("A label needs a sentence.")
        if not 0 <= label.start < label.end:
            raise InputError("A label must end after it starts.")
        with self._editing() as (table, lines, labels):
            if label not in labels:
                place = _lines_of(table.rows[-1]).stop if table.rows else table.header.line
                lines.insert(place, _line(label, table))
                labels.append(label)
        return label

    def remove(self, label: Label) -> None:
        with self._editing() as (table, lines, labels):
            if label in labels:
                del lines[_lines_of(table.rows[labels.index(label)])]
                labels.remove(label)

    def _read(self) -> Source:
        text = read_text(self.path) if self.path.exists() else ""
        return Source(self.path, "", text if text.strip() else ",".join(Label._fields), {})

    @contextlib.contextmanager
    def _editing(self) -> Iterator[tuple[Table, list[str], list[Label | None]]]:
        """Saves the changed lines, provided that they read as the changed labels."""
        cache_folder().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache_folder() / ".whenwhat-labels.lock"):  # apps may share a sheet
            source = self._read()
            table, labels = Table(source, SENTENCES), _labels(source)
            table.require("start", "end")
            lines = source.text.removesuffix("\n").split("\n")
            yield table, lines, labels
            text = "\n".join([*lines, ""])
            if _labels(source._replace(text=text)) != labels:
                raise InputError(f"{self.path} is left as it is: it would not read back rightly.")
            write_output(self.path, (BYTE_ORDER_MARK + text.replace("\n", "\r\n")).encode())


def _labels(source: Source) -> list[Label | None]:
    """One for each row; None where it has no times."""
    return [
        Label(each.video, *each.spans[0], each.text) if each.spans else None
        for _, each in sheet_sentences(source)
    ]


def _lines_of(row: Row) -> slice:
    return slice(row.line - 1, row.line + sum(str(cell).count("\n") for cell in row.raw))


def _line(label: Label, table: Table) -> str:
    """In the sheet's own order of columns, and with its delimiter."""
    cells: list[object] = [None] * len(table.header.cells)
    for column, value in label._asdict().items():
        has_comma = table.header.delimiter == ";" and not isinstance(value, str)
        cells[table.columns[column]] = str(value).replace(".", ",") if has_comma else value
    return csv_line(cells, table.header.delimiter).rstrip("\r\n")
