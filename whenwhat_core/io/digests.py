"""The SHA-256 of a file, remembered in the cache so that a large one is read only once."""

import contextlib
import hashlib
from pathlib import Path

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest, read_json, write_json
from whenwhat_core.io.paths import cache_folder, version_of

# Smaller files are read every time, which is as quick as looking them up.
REMEMBERED_BYTES = 2**20


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path) -> str:
    path = path.resolve()
    if path.stat().st_size < REMEMBERED_BYTES:
        return _sha256(path)
    note, version = cache_folder() / "digests" / f"{digest(str(path))}.json", version_of(path)
    with contextlib.suppress(OSError, InputError, KeyError):
        return read_json(note, dict[str, str])[version]
    value = _sha256(path)
    with contextlib.suppress(OSError):
        write_json(note, {version: value})
    return value
