"""The sheet in which the app keeps labels, and which `train` reads.

People edit it too. So it is read anew for each change, and only that label's lines are touched.
"""

import contextlib
import csv
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

from input_pipeline.annotations.sentences import SENTENCES, Sentence, sheet_sentences
from input_pipeline.annotations.sheets import Row, Table
from input_pipeline.annotations.source import Source
from input_pipeline.text.vocabulary import split_words
from whenwhat_core.errors import InputError
from whenwhat_core.io.catalogue import cache_folder
from whenwhat_core.io.csv_text import BYTE_ORDER_MARK, csv_line
from whenwhat_core.io.files import digest, read_json, read_text, write_json, write_output
from whenwhat_core.io.limits import check_sentence
from whenwhat_core.io.paths import absolute, real
from whenwhat_core.io.printable import printable

logger = logging.getLogger(__name__)


class Label(NamedTuple):
    video: str
    start: float
    end: float
    sentence: str


class RemovedRow(NamedTuple):
    """What it takes to put a label back, with the other cells of its row."""

    label: Label
    place: int  # among the sheet's labels
    text: str


def default_sheet(videos: Path) -> Path:
    """`FOLDER-labels.csv`, here or in any working folder from which those videos were opened.

    A new sheet goes into the working folder or, if that is among the videos or is read-only, into
    the user's data folder. The list of places lies there too, since the cache may be cleared.
    """
    own = platformdirs.user_data_path("whenwhat") / "labels" / digest(os.fsencode(real(videos)))
    here, record = Path.cwd() / f"{Path(absolute(videos)).name}-labels.csv", own / "sheets.json"
    known = [Path(each) for each in read_json(record, list[str])] if record.exists() else []
    if found := [path for path in dict.fromkeys([here, *known]) if os.path.isfile(path)]:  # noqa: PTH113 (it never raises)
        sheet = found[0]
    elif here.is_relative_to(real(videos)) or not os.access(here.parent, os.W_OK):
        sheet = own / here.name
    else:
        sheet = here
    for other in found[1:]:
        logger.warning("These videos also have labels in %s, which --labels opens.", other)
    if sheet not in known:
        try:
            write_json(record, [str(path) for path in [*known, sheet]])
        except (InputError, OSError, UnicodeError) as error:
            logger.warning("The labels will only be found from this working folder: %s", error)
    return sheet


class LabelSheet:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path} should end in .csv.")
        self.path = path

    def labels(self) -> list[Label]:
        return [label for label in _labels(self._read()) if label]

    def sentences(self) -> list[Sentence]:
        """The labels as a search takes them."""
        return [each for _, each in sheet_sentences(self._read()) if each.spans]

    def keep(self, label: Label, replaces: Label | None = None) -> Label:
        """Adds the label or changes the one that it `replaces`, and returns it as it is kept.

        A label that is there already is not added again.
        """
        check_sentence(label.sentence, "The sentence")
        sentence = printable(" ".join(label.sentence.split()))
        label = Label(label.video, round(label.start, 2), round(label.end, 2), sentence)
        if not split_words(sentence):
            raise InputError("A label needs a sentence.")
        if not 0 <= label.start < label.end:
            raise InputError("A label must end after it starts.")
        with self._editing() as (table, lines, labels):
            if replaces and replaces in labels:
                row = table.rows[number := labels.index(replaces)]
                labels[number] = label = label._replace(video=replaces.video)
                lines[_lines_of(row)] = [_changed_line(label, row, table)]
            elif label not in labels:
                lines.insert(_end_of(table), _line(label, table))
                labels.append(label)
        return label

    def remove(self, label: Label) -> RemovedRow | None:
        """None if the sheet no longer has it."""
        with self._editing() as (table, lines, labels):
            if label not in labels:
                return None
            part = _lines_of(table.rows[labels.index(label)])
            removed = RemovedRow(
                label, [*filter(None, labels)].index(label), "\n".join(lines[part])
            )
            del lines[part]
            labels.remove(label)
        return removed

    def restore(self, removed: RemovedRow) -> None:
        with self._editing() as (table, lines, labels):
            if removed.label not in labels:
                later = [number for number, label in enumerate(labels) if label][removed.place :]
                line = _lines_of(table.rows[later[0]]).start if later else _end_of(table)
                lines.insert(line, removed.text)
                labels.insert(later[0] if later else len(labels), removed.label)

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


def _end_of(table: Table) -> int:
    return _lines_of(table.rows[-1]).stop if table.rows else table.header.line


def _changed_line(label: Label, row: Row, table: Table) -> str:
    """The row with the label's times and sentence. Its other cells, such as notes, stay."""
    delimiter, cells, text = table.header.delimiter, [*row.raw], io.StringIO()
    (new,) = csv.reader([_line(label, table)], delimiter=delimiter)
    for column in ("start", "end", "sentence"):
        cells[table.columns[column]] = new[table.columns[column]]
    csv.writer(text, delimiter=delimiter).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _line(label: Label, table: Table) -> str:
    """In the sheet's own order of columns, and with its delimiter."""
    cells: list[object] = [None] * len(table.header.cells)
    for column, value in label._asdict().items():
        has_comma = table.header.delimiter == ";" and not isinstance(value, str)
        cells[table.columns[column]] = str(value).replace(".", ",") if has_comma else value
    return csv_line(cells, table.header.delimiter).rstrip("\r\n")
