"""Listing the files under a folder, by their paths within it."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from whenwhat_core.io import buckets
from whenwhat_core.io.paths import in_bucket

logger = logging.getLogger(__name__)


def _entries(folder: Path) -> list[tuple[str, bool]]:
    """The names in a folder, each with whether it is a folder itself."""
    if in_bucket(folder):
        return buckets.entries(folder)
    with os.scandir(folder) as entries:
        return [(e.name, Path(e).is_dir() if e.is_symlink() else e.is_dir()) for e in entries]


def walk(root: Path) -> Iterator[tuple[str, Path, list[str]]]:
    """For the root and each folder under it: its prefix ("" or "a/b/"), its path and its files.

    Links to folders are followed, after the real folders, unless they lead back up or to a
    folder that has been listed. Hidden folders and macOS's `._` files are passed over.
    """
    pending, seen = deque([("", root)]), set[str]()
    local = not in_bucket(root)
    above = {str(parent) for parent in root.resolve().parents} if local else set()
    while pending:
        prefix, folder = pending.popleft()
        real = str(folder.resolve() if local else folder)
        if real in seen or real in above:
            continue
        seen.add(real)
        try:
            entries = sorted(_entries(folder))
        except PermissionError as error:
            if not prefix:
                raise
            logger.warning("Left out %s: %s.", folder, error.strerror)
            continue
        for name, is_folder in reversed(entries):
            if is_folder and not name.startswith("."):
                is_link = local and (folder / name).is_symlink()
                add = pending.append if is_link else pending.appendleft
                add((f"{prefix}{name}/", folder / name))
        yield prefix, folder, [n for n, is_folder in entries if not is_folder and n[:2] != "._"]


def as_text(name: str) -> str:
    """A file's name in a form that JSON can hold: a byte that is not UTF-8 becomes %e9."""
    if name.isascii():
        return name
    return "".join(f"%{ord(c) - 0xDC00:02x}" if "\udc80" <= c <= "\udcff" else c for c in name)
