"""Pictures: a video's timeline with the moments found in it, and runs' learning curves."""

import contextlib
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import font_manager
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from whenwhat.outputs import write_result
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import checked, json_records, read_text
from whenwhat_core.io.printable import printable

if TYPE_CHECKING:
    from hlgt_jax.serving.grounder import Answer

logger = logging.getLogger(__name__)

BLUE, GREY = "#2563eb", "#94a3b8"
THUMBNAILS, SPANS_SHOWN, TITLE_LENGTH = 12, 3, 120
_FONT_STYLES = ("bold", "black", "medium", "light", "thin", "italic", "oblique")


def check_picture_name(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} should end in .png, .svg or .pdf.")


def save(figure: Figure, path: Path) -> None:
    """In the format of the path's ending."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    write_result(path, content.getvalue())


def timeline(
    duration: float,
    answers: Sequence[tuple[str, "Answer"]],
    video: Path | None = None,
) -> Figure:
    """A panel for each sentence, under the video's frames."""
    heights = ([0.95] if video else []) + [1.9] * len(answers)
    figure = Figure(figsize=(11, sum(heights) + 0.4), layout="constrained")
    axes = list(
        figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    )
    if video:
        _thumbnails(axes.pop(0), video, duration)
    for number, (sentence, (moments, _, times, relevance)) in enumerate(answers, start=1):
        _title(axis := axes[number - 1], sentence, number)
        axis.fill_between(times, relevance, color=GREY, alpha=0.5, linewidth=0)
        for rank, moment in enumerate(moments[:SPANS_SHOWN]):
            start, end, _ = moment
            height = -0.25 - 0.3 * rank
            axis.barh(height, end - start, 0.22, start, color=BLUE, alpha=0.25 if rank else 1)
            label = f" {start:.1f} to {end:.1f} s, {moment.strength} "
            after = duration - end >= min(start, 0.2 * duration)  # on a side that has room
            axis.text(
                end if after else start,
                height,
                label,
                ha="left" if after else "right",
                va="center",
                size=9,
            )
        axis.set(xlim=(0, duration), ylim=(-1.05, 1.05), yticks=[0, 1])
        axis.set_ylabel("relevance", y=0.75, size=9)
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("seconds")
    return figure


def _title(axis: Any, sentence: str, number: int) -> None:
    title = " ".join(printable(sentence).split())
    title = title if len(title) <= TITLE_LENGTH else f"{title[:TITLE_LENGTH]}..."
    families, missing = _font_families(title)
    if missing:
        logger.warning(
            "The plot leaves %s out of sentence %d. Install a font that has them, such as Noto.",
            *(first_few(sorted(missing)), number),
        )
        gap = f"[{re.escape(''.join(missing))}]"
        title = f"sentence {number}: " + re.sub(f"{gap}( ?{gap})*", "...", title)
    axis.set_title(title, loc="left", parse_math=False, family=families)


def _font_families(text: str) -> tuple[list[str], set[str]]:
    """Font families that together draw the text, and the characters that none of them has."""
    families: list[str] = []
    missing = {character for character in text if unicodedata.category(character) != "Cf"}
    for font in _fonts():
        drawn = {character for character in missing if font.get_char_index(ord(character))}
        if drawn or not families:
            font_manager.fontManager.addfont(os.fsdecode(font.fname))
            families.append(font.family_name)
        if not (missing := missing - drawn):
            break
    return families, missing


def _fonts() -> Iterator[FT2Font]:
    """The default font, and then the system's as they are now: Matplotlib's own list may be old."""
    yield font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    for path in sorted(font_manager.findSystemFonts(), key=_font_preference):
        with contextlib.suppress(OSError, RuntimeError):
            font = FT2Font(path)
            # Emoji fonts hold coloured pictures, and a "last resort" has a box for everything.
            is_plain = not any(word in font.family_name.lower() for word in ("emoji", "resort"))
            if font.scalable and is_plain:
                yield font


def _font_preference(path: str) -> tuple[bool, bool, str]:
    """A sort key that puts regular sans-serif fonts first."""
    name = path.lower()
    return any(style in name for style in _FONT_STYLES), "sans" not in name, path


def _thumbnails(axis: Any, video: Path, duration: float) -> None:
    from PIL import Image, ImageOps

    from input_pipeline.video.decoding import frames_of_rows

    step = duration / THUMBNAILS
    for index, (frame,) in enumerate(frames_of_rows(video, step, [0.5], range(THUMBNAILS))):
        thumbnail = ImageOps.pad(Image.fromarray(frame), (128, 128), color="white")
        axis.imshow(
            thumbnail, extent=((index + 0.02) * step, (index + 0.98) * step, 0, 1), aspect="auto"
        )
    axis.set_axis_off()


def _read_history(path: Path) -> list[dict[str, float]]:
    """Without the last line if a run that is still training has written only a part of it."""
    text = read_text(path).rpartition("\n")[0]
    records = json_records(text, path) if text else []
    return [checked(value, dict[str, float], f"{path}, {place}") for place, value in records]


def learning_curves(histories: Mapping[str, Sequence[Path]], scores: Sequence[str]) -> Figure:
    """A panel for the loss and for each val score, with a line for each history.

    The histories under one name share a colour, and several names get a legend.
    """
    panels = {"loss": "training loss"} | {f"val/{n}": f"val {n}, in percent" for n in scores}
    legend_lines = len(histories) if len(histories) > 1 else 0
    figure = Figure(figsize=(3.2 * len(panels), 3.3 + 0.22 * legend_lines), layout="constrained")
    axes, handles = figure.subplots(1, len(panels), sharex=True), {}
    for number, (label, paths) in enumerate(histories.items()):
        style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
        for lines in map(_read_history, paths):
            for axis, name in zip(axes, panels, strict=True):
                points = [(n["epoch"], n[name]) for n in lines if n.keys() >= {"epoch", name}]
                (handles[label],) = axis.plot(*np.reshape(points, (-1, 2)).T, marker=".", **style)
    for axis, title in zip(axes, panels.values(), strict=True):
        axis.set(title=title, xlabel="epoch")
        axis.spines[["top", "right"]].set_visible(False)
    if legend_lines:
        # The end of a path says the most.
        labels = [" ".join(printable(label).split())[-TITLE_LENGTH:] for label in handles]
        legend = figure.legend(handles.values(), labels, loc="outside lower left", frameon=False)
        for text in legend.get_texts():
            text.set(parse_math=False, family=_font_families(text.get_text())[0])
    return figure
