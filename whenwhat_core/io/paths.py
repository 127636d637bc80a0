"""Paths on this machine or in a bucket. Code outside this package need not tell them apart."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from whenwhat_core.errors import InputError
from whenwhat_core.io import buckets

logger = logging.getLogger(__name__)

_BUCKETS = {"gs": "gcs", "s3": "s3"}  # fsspec's protocol for each URL scheme


def in_bucket(path: str | Path) -> bool:
    return "://" in str(path)


def as_path(path: str | Path) -> Path:
    """A pathlib path or, for a bucket, an etils path, which reads and writes like one."""
    if not in_bucket(path):
        return Path(path).expanduser()
    import fsspec
    from etils import epath

    if not (protocol := _BUCKETS.get(str(path).partition("://")[0])):
        raise InputError(f"{path} is neither a path on this machine nor a gs:// or s3:// one.")
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise InputError(f"{path}: {error}") from None
    # Another host may have written since the last listing.
    fsspec.config.conf.setdefault(protocol, {}).setdefault("use_listings_cache", False)
    # Where TensorFlow is installed, etils would use its files, which are not like Python's.
    os.environ.setdefault("EPATH_USE_TF", "0")
    return cast(Path, epath.Path(path))


def local_path(path: str | Path) -> Path | None:
    """None for a path in a bucket."""
    return None if in_bucket(path) else as_path(path)


def openable(path: Path) -> Path | BinaryIO:
    """For a library that takes the name of a local file, or else an open file."""
    return path.open("rb") if in_bucket(path) else path


def local_or_gcs(path: str | Path, what: str) -> Path:
    """`as_path` for checkpoints and records, which Orbax and ArrayRecord reach nowhere else."""
    if in_bucket(path) and not str(path).startswith("gs://"):
        raise InputError(
            f"{what} cannot be {path}: it must be a folder that all hosts see, or a gs:// one. Use "
            "one of those, and copy it afterwards, as with `aws s3 sync`."
        )
    return as_path(path)


def absolute(path: Path) -> str:
    """A form that does not depend on the working folder. Links are not resolved."""
    return str(path) if in_bucket(path) else os.path.abspath(path)  # noqa: PTH100


def real(path: Path) -> Path:
    """With every link followed. A bucket path's own `resolve` would make it a local one."""
    return path if in_bucket(path) else Path(os.path.realpath(path))


def is_absolute(text: str) -> bool:
    return Path(text).is_absolute() or text.startswith(tuple(f"{each}://" for each in _BUCKETS))


def parents(path: Path) -> list[Path]:
    """The folders that it lies in, nearest first. In a bucket they end with the bucket itself."""
    return [each for each in path.parents if not in_bucket(path) or str(each).partition("://")[2]]


def same_file(first: Path, second: Path) -> bool:
    """By whatever links they are reached. The first must exist."""
    if in_bucket(first) or in_bucket(second):
        return str(first) == str(second)
    return second.exists() and first.samefile(second)


def version_of(path: Path) -> str:
    """Changes whenever the file does."""
    if in_bucket(path):
        return buckets.version(path)
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def versions_under(folder: Path, files: Iterable[Path]) -> list[str]:
    """`version_of` for many files, which in a bucket must all be under the folder."""
    return buckets.versions(folder, files) if in_bucket(folder) else [*map(version_of, files)]


def name_as_text(name: str) -> str:
    """A file's name in a form that JSON can hold: a byte that is not UTF-8 becomes %e9."""
    if name.isascii():
        return name
    return "".join(f"%{ord(c) - 0xDC00:02x}" if "\udc80" <= c <= "\udcff" else c for c in name)


def _entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """The names of a folder's files and subfolders, each with whether it is a folder."""
    if in_bucket(folder):
        yield from buckets.entries(folder)
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if entry.is_dir() or entry.is_file():
                    yield entry.name, entry.is_dir()
            except OSError as error:  # a link that leads where it may not be followed
                logger.warning("Left out %s: %s.", entry.path, error.strerror)


def walk(root: Path, skip: Callable[[str], bool]) -> Iterator[tuple[str, Path, list[str]]]:
    """For the root and each folder under it: its prefix ("" or "a/b/"), its path and its files.

    `skip` says by its prefix whether to pass over a folder. Links to folders are followed, after
    the real folders, unless they lead back up or to a folder that has been listed. A folder that
    cannot be read is named in a warning.
    """
    pending = deque([("", root)])
    seen = {str(parent) for parent in real(root).parents}
    while pending:
        prefix, folder = pending.popleft()
        if (target := str(real(folder))) in seen:
            continue
        seen.add(target)
        try:
            entries = sorted(_entries(folder))
        except OSError as error:
            if not prefix:
                raise
            logger.warning("Left out %s: %s.", folder, error.strerror)
            continue
        for name, is_folder in reversed(entries):
            if is_folder and not skip(f"{prefix}{name}/"):
                add = pending.append if os.path.islink(folder / name) else pending.appendleft  # noqa: PTH114
                add((f"{prefix}{name}/", folder / name))
        yield prefix, folder, [name for name, is_folder in entries if not is_folder]
