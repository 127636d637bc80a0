"""Choosing installed fonts for text in any script, which Matplotlib would draw as boxes."""

import contextlib
import os
import unicodedata
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_STYLES = ("bold", "black", "medium", "light", "thin", "italic", "oblique")


def _preference(path: str) -> tuple[bool, bool, str]:
    name = path.lower()
    return any(style in name for style in _STYLES), "sans" not in name, path


def _fonts() -> Iterator[FT2Font]:
    """The default font, and then the system's as they are now: Matplotlib's own list may be old."""
    yield font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    for path in sorted(font_manager.findSystemFonts(), key=_preference):
        with contextlib.suppress(OSError, RuntimeError):
            font = FT2Font(path)
            # Emoji fonts hold coloured pictures, and a "last resort" has a box for everything.
            is_plain = not any(word in font.family_name.lower() for word in ("emoji", "resort"))
            if font.scalable and is_plain:
                yield font


def families_for(text: str) -> tuple[list[str], set[str]]:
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
