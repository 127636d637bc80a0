"""What a bucket does otherwise than a disk, where every question costs a request."""

import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The packages that reach buckets. Many of their errors are no OSError.
_CLIENTS = ("gcsfs", "google.auth", "google.api_core", "aiohttp", "botocore")


def _file_system(path: Path) -> Any:
    import fsspec

    return fsspec.url_to_fs(str(path))[0]


def _key(path: Path) -> str:
    """As fsspec names it in a listing."""
    return str(path).partition("://")[2]


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']} {details.get('generation') or details['ETag']}"


def version(file: Path) -> str:
    return _version(_file_system(file).info(str(file)))


def versions(folder: Path, files: Iterable[Path]) -> list[str]:
    """Of files at any depth under the folder, from one listing."""
    found = _file_system(folder).find(str(folder), detail=True)
    return [_version(found[_key(file)]) if _key(file) in found else version(file) for file in files]


def entries(folder: Path) -> list[tuple[str, bool]]:
    """The names in a folder, each with whether it is a folder itself."""
    return [
        (posixpath.basename(key), details["type"] == "directory")
        for details in _file_system(folder).ls(str(folder), detail=True)
        # A folder that was made in a console is also an empty object within itself.
        if (key := details["name"].rstrip("/")) != _key(folder)
    ]


def upload(file: Path, target: Path) -> None:
    _file_system(target).put_file(str(file), str(target))


def is_client_error(error: BaseException) -> bool:
    return type(error).__module__.startswith(_CLIENTS)
