"""Paths on this machine or in a bucket, and where rebuildable files are kept."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import platformdirs

from whenwhat_core.errors import InputError
from whenwhat_core.io import buckets

_BUCKETS = {"gs": "gcs", "s3": "s3"}  # fsspec's protocol for each URL scheme


def cache_folder() -> Path:
    """Holds what can be made again; `whenwhat_core.io.cache` lists the kinds."""
    folder = os.environ.get("WHENWHAT_CACHE") or platformdirs.user_cache_dir("whenwhat")
    return Path(folder).expanduser()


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


def version_of(path: Path) -> str:
    """Changes whenever the file does."""
    if in_bucket(path):
        return buckets.version(path)
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def versions_under(folder: Path, files: Iterable[Path]) -> list[str]:
    """`version_of` for many files, which in a bucket must all be under the folder."""
    return buckets.versions(folder, files) if in_bucket(folder) else [*map(version_of, files)]
