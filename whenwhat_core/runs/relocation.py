"""Finding a run's data after both were copied elsewhere.

A run records absolute paths, and the folder that it was in. In another folder, each path is taken
relative to the run if a file is there, and otherwise stays as it was.
"""

from pathlib import Path, PurePath
from typing import Any

from whenwhat_core.io.paths import absolute, as_path, is_absolute, parents


def exists(path: Path) -> bool:
    """Also for `FILE:PART`, which names a part of a file."""
    file = path.name.rpartition(":")[0]
    try:
        return path.exists() or bool(file and (path.parent / file).exists())
    except PermissionError:  # as in another user's home folder
        return False


def _upwards(folder: Path) -> list[Path]:
    folder = as_path(absolute(folder))
    return [folder, *parents(folder)]


def relocated(value: Any, former: str, folder: Path) -> Any:
    """A setting, or a list or group of them, for a run that was in `former` and is in `folder`."""
    if isinstance(value, dict):
        return {name: relocated(each, former, folder) for name, each in value.items()}
    if isinstance(value, list):
        return [relocated(each, former, folder) for each in value]
    if not (former and isinstance(value, str) and is_absolute(value)):
        return value
    path, old = PurePath(value), PurePath(former)
    for old_parent, new_parent in zip([old, *old.parents], _upwards(folder), strict=False):
        if path.is_relative_to(old_parent):
            copy = new_parent.joinpath(*path.relative_to(old_parent).parts)
            return str(copy) if exists(copy) else value
    return value


def guess_former_folder(train_file: str, folder: Path) -> str:
    """For a run of format 1 or 2, which does not record its folder. Empty if nothing suggests one.

    The nearest file around the run whose path ends like `train_file` is taken for its copy.
    """
    old, upwards = PurePath(train_file), _upwards(folder)
    for depth, new_parent in enumerate(upwards):
        for old_parent in reversed(old.parents):
            if exists(new_parent.joinpath(*old.relative_to(old_parent).parts)):
                return str(old_parent.joinpath(*(up.name for up in reversed(upwards[:depth]))))
    return ""
