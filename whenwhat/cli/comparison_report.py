"""A comparison as text, Markdown, LaTeX, CSV or JSON, or as a plot of its runs' curves."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tabulate import LATEX_ESCAPE_RULES

from whenwhat.cli.report import aligned, hit_rule
from whenwhat.comparison import Comparison, Row
from whenwhat.outputs import write_result
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.csv_text import encode_csv
from whenwhat_core.io.files import indented_json
from whenwhat_core.io.printable import printable
from whenwhat_core.runs.folder import RunFolder

logger = logging.getLogger(__name__)

# The scores in a table for people, where the task has them. CSV and JSON have all.
SHOWN = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU", "mAP", "CIDEr", "ROUGE_L", "SPICE", "AVG")
PLOTTED = 3  # the first of those
# Up to this many differing settings are columns beside the scores. More get a table of their own.
MOST_SETTING_COLUMNS = 3
PICTURES = (".png", ".svg", ".pdf")

# At the start of a row, LaTeX would read `[` or `*` as part of the line break before it.
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES
    | {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "`": r"\textasciigrave{}", "±": r"$\pm$"}
)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))  # two hyphens would become a dash


# By a file's ending: tabulate's name for the form, and how text is escaped in it.
_TEXT_FORMS: dict[str, tuple[str, Callable[[str], str]]] = {
    ".txt": ("", str),
    ".md": ("pipe", _markdown),
    ".tex": ("latex_raw", _latex),
}


def _shown(rows: Sequence[Row]) -> list[str]:
    return [name for name in SHOWN if name in rows[0].scores]


def _setting_names(rows: Sequence[Row]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row.settings)]


def _setting(row: Row, name: str) -> str:
    value = row.settings.get(name, "")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)


def _score(row: Row, name: str) -> str:
    return f"{row.scores[name]:.2f}" + (f" ± {row.spread[name]:.2f}" if row.spread else "")


def _difference(row: Row, name: str) -> str:
    text = f"{(row.difference or {})[name]:+.2f}"
    if row.difference_interval:
        text += " ({:+.1f} to {:+.1f})".format(*row.difference_interval[name])
    return text


def _tables(rows: Sequence[Row]) -> Iterator[list[list[str]]]:
    """The scores, their differences from the first row's, and the settings if those are many."""
    scores, settings = _shown(rows), _setting_names(rows)
    beside = settings if len(settings) <= MOST_SETTING_COLUMNS else []
    lines = [["", "seeds", *beside, *scores]]
    for row in rows:
        cells = [*(_setting(row, name) for name in beside), *(_score(row, name) for name in scores)]
        lines.append([row.names[0], ", ".join(map(str, row.seeds)), *cells])
    runs = [row for row in rows if row.seeds]
    yield lines if runs else [[name, *cells] for name, _, *cells in lines]
    if rows[1:]:
        lines = [[row.names[0], *(_difference(row, name) for name in scores)] for row in rows[1:]]
        yield [["minus the first", *scores], *lines]
    if settings != beside:
        lines = [[name, *(_setting(row, name) for row in runs)] for name in settings]
        yield [["setting", *(row.names[0] for row in runs)], *lines]


def _notes(comparison: Comparison) -> list[str]:
    rows = comparison.rows
    notes = [
        f"In percent, on {comparison.annotations}: {comparison.examples:,} examples in "
        f"{comparison.videos:,} videos"
        + (f"; {hit_rule(comparison.strict)}." if comparison.task == "grounding" else ".")
    ]
    if any(row.spread for row in rows):
        notes.append("Several seeds give their mean ± standard deviation, under the first's name.")
    if rows[-1].difference_interval:
        notes.append("In brackets: paired 95% intervals, from resampling videos and not seeds.")
    elif rows[1:]:
        notes.append("No interval is given: there are too few videos to resample.")
    return notes


def as_text(comparison: Comparison, ending: str = ".txt") -> str:
    form, escape = _TEXT_FORMS[ending]

    def text(cell: str) -> str:
        return escape(re.sub(r"\s", " ", printable(cell)))

    tables = [
        aligned([[*map(text, line)] for line in lines], form) for lines in _tables(comparison.rows)
    ]
    return "\n\n".join([*tables, "\n".join(map(text, _notes(comparison)))])


def _sheet(rows: Sequence[Row]) -> Iterator[list[object]]:
    """The header and a line for each row, with every score unrounded."""
    settings = _setting_names(rows)
    scores = [*dict.fromkeys(name for row in rows for name in row.scores)]
    parts = ("", " sd", " low", " high", " difference", " difference low", " difference high")
    yield ["name", "seeds", *settings, *(name + part for name in scores for part in parts)]
    for row in rows:
        line: list[object] = [row.names[0], " ".join(map(str, row.seeds))]
        line += [_setting(row, name) for name in settings]
        for name in scores:
            line += [row.scores.get(name), (row.spread or {}).get(name)]
            line += (row.interval or {}).get(name, [None, None])
            line.append((row.difference or {}).get(name))
            line += (row.difference_interval or {}).get(name, [None, None])
        yield line


def _plot(rows: Sequence[Row], path: Path) -> None:
    from whenwhat import plots

    histories = {
        row.names[0]: [RunFolder(name).history_file for name in row.names]
        for row in rows
        if row.seeds
    }
    if not histories:
        raise InputError(f"Only runs have curves, so there is nothing to plot in {path}.")
    if others := [row.names[0] for row in rows if not row.seeds]:
        logger.warning("Only runs have curves, so the plot leaves out %s.", first_few(others))
    plots.save(plots.learning_curves(histories, _shown(rows)[:PLOTTED]), path)


def check_ending(path: Path) -> None:
    if path.suffix.lower() not in (endings := (*_TEXT_FORMS, ".csv", ".json", *PICTURES)):
        raise InputError(f"{path} should end in one of {', '.join(endings)}.")


def write(comparison: Comparison, path: Path) -> None:
    """In the form of the path's ending."""
    if (ending := path.suffix.lower()) in PICTURES:
        _plot(comparison.rows, path)
    elif ending == ".csv":
        write_result(path, encode_csv(_sheet(comparison.rows)))
    elif ending == ".json":
        write_result(path, indented_json(comparison))
    else:
        write_result(path, f"{as_text(comparison, ending)}\n".encode())
