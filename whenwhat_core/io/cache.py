"""What the cache folder holds, and the one rule of eviction: the least recently used goes first.

The folder may hold other files too. So only a file or folder that lies in the subfolder of its kind
and has the kind of name that whenwhat gives it is ever removed.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from whenwhat_core.errors import InputError
from whenwhat_core.io.catalogue import cache_folder, catalogue

logger = logging.getLogger(__name__)

DEFAULT_GIGABYTES = 50
_DIGEST = "[0-9a-f]{24}"


@dataclasses.dataclass(frozen=True)
class Kind:
    description: str
    subfolder: str
    pattern: str  # of the names in that subfolder

    @property
    def folder(self) -> Path:
        return cache_folder() / self.subfolder

    def entries(self) -> list[Path]:
        paths = self.folder.iterdir() if self.folder.is_dir() else ()
        return sorted(path for path in paths if re.fullmatch(self.pattern, path.name))


EXTRACTED = Kind("extracted features", "extracted", rf"(\d+-)?{_DIGEST}")
TRACKS = Kind("videos' own subtitles", "tracks", "[0-9a-f]{32}")
TRANSCRIPTS = Kind("transcripts", "transcripts", rf"{_DIGEST}\.(vtt|mute)")
SENTENCES = Kind("sentence embeddings", "sentences", _DIGEST)
STORES = Kind("prepared stores", "features", rf"\d+-{_DIGEST}")
TFDS = Kind("TFDS records", "tfds", rf"{_DIGEST}(\.lock)?")
COMPILED = Kind("compiled programs", "compiled", r".+-[0-9a-f]{64}-(cache|atime)")
INDEXES = Kind("search indexes", "indexes", _DIGEST)
KINDS = (EXTRACTED, TRACKS, TRANSCRIPTS, SENTENCES, STORES, TFDS, COMPILED, INDEXES)


def size_limit() -> float:
    """In bytes."""
    setting = os.environ.get("WHENWHAT_CACHE_GB") or DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(setting) > 0:
            return float(setting) * 1e9
    raise InputError(f"WHENWHAT_CACHE_GB must be a number above 0, not {setting}.")


def size_of(path: Path) -> int:
    """In bytes. Links are not followed."""
    total = 0
    for file in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
        with contextlib.suppress(FileNotFoundError):  # another process may be removing it
            total += 0 if file.is_dir() else file.lstat().st_size
    return total


def entry_name(path: Path) -> str:
    """What the catalogue calls a file or folder in the cache, wherever a host has mounted that."""
    return path.relative_to(cache_folder()).as_posix()


def record_use(paths: Iterable[Path]) -> None:
    """Records that those entries were made or used now, and evicts others to stay in the limit."""
    with contextlib.suppress(OSError):  # what is cached stays usable on a full disk
        _record_and_evict([(entry_name(path), size_of(path), time.time()) for path in paths])


def _record_and_evict(rows: list[tuple[str, int, float]]) -> None:
    _record_compiled_programs(COMPILED.folder)
    with catalogue(write=True) as database:
        database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
        excess = database.execute("SELECT total(bytes) FROM entries").fetchone()[0] - size_limit()
        query = "SELECT entry, bytes, used FROM entries ORDER BY used"
        oldest_first = database.execute(query).fetchall() if excess > 0 else []
    for entry, size, used in oldest_first:
        if excess > 0 and remove_if_unused(cache_folder() / entry, used):
            excess -= size
            _announce_eviction()
            with catalogue(write=True) as database:
                database.execute("UPDATE evicted SET used = max(used, ?)", [used])


def evicted_until() -> float:
    """What was last used before this time is old enough to have been evicted."""
    with catalogue() as database:
        return database.execute("SELECT used FROM evicted").fetchone()[0]


@functools.cache
def _announce_eviction() -> None:
    logger.info(
        "The cache is over %g GB, so what was used least recently is removed. WHENWHAT_CACHE_GB "
        "sets that limit.",
        size_limit() / 1e9,
    )


@functools.cache
def _record_compiled_programs(folder: Path) -> None:
    """JAX reads and writes these itself, so their last use is taken from the file system."""
    rows = []
    for file in COMPILED.entries():
        with contextlib.suppress(FileNotFoundError):
            status = file.stat()
            rows.append((entry_name(file), status.st_size, max(status.st_atime, status.st_mtime)))
    with catalogue(write=True) as database:
        database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)


def _guard() -> filelock.BaseFileLock:
    """Held briefly, so that no lease begins between finding an entry unused and removing it."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(cache_folder() / ".whenwhat.lock")


class Lease:
    """Keeps a folder in the cache from being removed, until this object or its process is gone.

    Where the folder's files are entries of their own, it keeps those that are used from now on.
    """

    def __init__(self, folder: Path) -> None:
        path = folder / f"{time.time_ns()}-{uuid.uuid4().hex}.lease"
        with _guard():
            folder.mkdir(parents=True, exist_ok=True)
            _clear_unheld(folder)
            lock = filelock.FileLock(path, thread_local=False)
            lock.acquire()
        self.release = weakref.finalize(self, _release, lock)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@contextlib.contextmanager
def job_lock(folder: Path, job: str) -> Iterator[Path]:
    """Waits for any other process that does the same job in a leased folder.

    Yields the name of a scratch file, which is removed afterwards even if the process is killed.
    """
    lock = filelock.FileLock(folder / f"{job}.job")
    lock.acquire()
    try:
        yield folder / f"{job}.partial"
    finally:
        _release(lock)


def _release(lock: filelock.BaseFileLock) -> None:
    with contextlib.suppress(OSError):
        Path(lock.lock_file).with_suffix(".partial").unlink()
    lock.release()
    with contextlib.suppress(OSError):
        Path(lock.lock_file).unlink()


def _clear_unheld(folder: Path) -> list[Path]:
    """Removes the leases and jobs of processes that have died, and returns the others' files."""
    held = []
    for name in os.listdir(folder) if folder.is_dir() else ():  # noqa: PTH208 (paths are slow)
        if name.endswith((".lease", ".job")):
            try:
                _release(filelock.FileLock(folder / name).acquire(blocking=False).lock)
            except filelock.Timeout:
                held.append(folder / name)
    return held


def remove_if_unused(path: Path, used: float = math.inf) -> bool:
    """Removes a file or folder with its records, unless a lease keeps it. Says whether it is gone.

    `used` is the time of a file's last use, if that is known.
    """
    with _guard():
        is_folder = path.is_dir() and not path.is_symlink()
        held = _clear_unheld(path if is_folder else path.parent)
        starts = [int(f.name.partition("-")[0]) / 1e9 for f in held if f.suffix == ".lease"]
        if any(is_folder or start <= used for start in starts):
            return False
        with catalogue(write=True) as database:
            for table in ("entries", "indexes"):
                query = f"DELETE FROM {table} WHERE entry = ? OR entry BETWEEN ? AND ?"
                name = entry_name(path)
                database.execute(query, (name, f"{name}/", f"{name}/~"))
        if is_folder:
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):  # Windows keeps a file that is open
                path.unlink()
    return not path.exists()
