"""Scores and findings, for people to read."""

import statistics
import textwrap
from collections.abc import Mapping, Sequence

Scores = Mapping[str, float]


def table(runs: Sequence[Mapping[str, Scores]], *, strict: bool = False) -> str:
    """A line for each score and a column for each split. Several runs give mean and spread."""
    splits = list(runs[0])
    names = list(runs[0][splits[0]])

    def cell(split: str, name: str) -> str:
        values = [run[split][name] for run in runs]
        spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.fmean(values):.2f}{spread}"

    rows = [["", *(split.replace("_wrong_video", ", wrong video") for split in splits)]]
    rows += [[name, *(cell(split, name) for split in splits)] for name in names]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    notes = ["In percent"]
    if "mIoU" in names:
        notes.append(f"a hit is IoU {'>' if strict else '>='} the threshold")
    if len(runs) > 1:
        notes.append(f"mean ± standard deviation of {len(runs)} runs")
    return "\n".join([*lines, "; ".join(notes) + "."])


def listing(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """Each finding with its count, and under it everything that it is true of."""
    lines = []
    for what, items in findings.items():
        lines += ["", f"{what} ({len(items):,})"]
        lines += textwrap.wrap(
            ", ".join(items),
            100,
            initial_indent="  ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
    return lines or ["Nothing needs repair."]
