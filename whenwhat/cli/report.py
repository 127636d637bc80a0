"""Scores and findings, for people to read."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import simple_separated_format, tabulate

Splits = Mapping[str, Mapping[str, float]]

_COLUMNS = simple_separated_format("   ")


def aligned(lines: Sequence[Sequence[str]], form: str = "") -> str:
    """The first column is aligned to the left, and the others to the right.

    With `form`, one of tabulate's formats, the first line is the header.
    """
    return tabulate(
        lines,
        headers="firstrow" if form else (),
        tablefmt=form or _COLUMNS,
        colalign=["left", *["right"] * (len(lines[0]) - 1)],
        disable_numparse=True,
    )


def hit_rule(strict: bool) -> str:
    return f"a hit is IoU {'>' if strict else '>='} the threshold"


def table(
    splits: Splits,
    *,
    strict: bool = False,
    spread: Splits | None = None,
    interval: Mapping[str, Sequence[float]] | None = None,
) -> str:
    """A line for each score and a column for each split. `interval` is the first split's."""

    def cell(split: str, name: str) -> str:
        if name not in splits[split]:
            return ""
        return f"{splits[split][name]:.2f}" + (f" ± {spread[split][name]:.2f}" if spread else "")

    names = list(next(iter(splits.values())))
    lines = [["", *(split.replace("_", ", ", 1).replace("_", " ") for split in splits)]]
    lines += [[name, *(cell(split, name) for split in splits)] for name in names]
    notes = ["In percent"]
    if "mIoU" in names:
        notes.append(hit_rule(strict))
    if spread:
        notes.append("mean ± standard deviation of the runs")
    if interval:
        notes.append("intervals are from resampling videos")
        for line in lines:
            line.insert(
                2, "{:.1f} to {:.1f}".format(*interval[line[0]]) if line[0] else "95% interval"
            )
    return f"{aligned(lines)}\n{'; '.join(notes)}."


def evaluation_tables(summary: Mapping[str, Any], *, strict: bool) -> str:
    splits = {name: summary[name] for name in summary["runs"][0]}
    parts = [
        table(splits, strict=strict, spread=summary.get("spread"), interval=summary["interval"])
    ]
    if summary["interval"] is None:
        parts[0] += "\nNo interval is given: the split has too few videos to resample."
    if groups := summary["by_length"]:
        names = ("R1@0.3", "R1@0.5", "R1@0.7", "R5@0.5")
        lines = [
            [group, f"{scores['sentences']:,}", *(f"{scores[name]:.2f}" for name in names)]
            for group, scores in groups.items()
        ]
        parts.append(aligned([["true span", "sentences", *names], *lines]))
    if (error := summary.get("calibration_error")) is not None:
        parts.append(f"Expected calibration error of the best span's score: {error:.3f}")
    return "\n\n".join(parts)


def listing(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """Each finding with its count, and under it all the ids that it concerns."""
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
