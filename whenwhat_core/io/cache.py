"""What the cache folder holds, and removing it without disturbing a running command.

The folder may be one that holds other files too. So an *entry* is only a file or folder that lies
in the subfolder of its kind and has the kind of name, made from a digest, that whenwhat gives it.
"""

import contextlib
import dataclasses
import re
import shutil
import uuid
import weakref
from pathlib import Path

import filelock

from whenwhat_core.io.paths import cache_folder

_DIGEST = "[0-9a-f]{24}"


@dataclasses.dataclass(frozen=True)
class Kind:
    description: str
    subfolder: str
    pattern: str  # of its entries' names

    @property
    def folder(self) -> Path:
        return cache_folder() / self.subfolder

    def entries(self) -> list[Path]:
        paths = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(path for path in paths if re.fullmatch(self.pattern, path.name))


EXTRACTED = Kind(
    "extracted features", "extracted", rf"(\d+-)?{_DIGEST}|videos\.sqlite(-journal|-wal|-shm)?"
)
STORES = Kind("prepared stores", "features", rf"\d+-{_DIGEST}")
TFDS = Kind("TFDS records", "tfds", rf"{_DIGEST}(\.lock)?")
COMPILED = Kind(
    "compiled programs", "compiled", r".+-[0-9a-f]{64}-(cache|atime)|\.whenwhat-checked"
)
DIGESTS = Kind("digests of weights", "digests", rf"{_DIGEST}\.json")
SENTENCES = Kind("sentence embeddings", "sentences", _DIGEST)
INDEXES = Kind("search indexes", "indexes", _DIGEST)
KINDS = (EXTRACTED, SENTENCES, STORES, TFDS, COMPILED, DIGESTS, INDEXES)


def size_of(entry: Path) -> int:
    """In bytes. Links are not followed."""
    total = 0
    for path in entry.rglob("*") if entry.is_dir() and not entry.is_symlink() else [entry]:
        with contextlib.suppress(FileNotFoundError):  # another process may be removing it
            total += 0 if path.is_dir() else path.lstat().st_size
    return total


def _guard() -> filelock.BaseFileLock:
    """Held briefly, so that no lease begins between finding an entry unused and removing it."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(cache_folder() / ".whenwhat.lock")


class Lease:
    """Keeps a folder in the cache from being removed, until this object or its process is gone."""

    def __init__(self, entry: Path) -> None:
        with _guard():
            entry.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(entry / f"{uuid.uuid4().hex}.lock", thread_local=False)
            lock.acquire()
        self.release = weakref.finalize(self, _release, lock)


def _release(lock: filelock.BaseFileLock) -> None:
    lock.release()
    with contextlib.suppress(OSError):
        Path(lock.lock_file).unlink()


def _is_held(lock: Path) -> bool:
    try:
        with filelock.FileLock(lock, blocking=False):
            return False
    except filelock.Timeout:
        return True


def remove_if_unused(entry: Path) -> bool:
    """Whether it is gone. It stays if it is, or holds, a lock that any process has."""
    with _guard():
        is_folder = entry.is_dir() and not entry.is_symlink()
        paths = entry.iterdir() if is_folder else [entry]
        if any(_is_held(path) for path in paths if path.name.endswith("lock")):
            return False
        if is_folder:
            shutil.rmtree(entry, ignore_errors=True)
        else:
            entry.unlink(missing_ok=True)
    return not entry.exists()
