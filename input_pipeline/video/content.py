"""Identifying a video by a hash of its bytes, without reading them more than once."""

import contextlib
import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from tqdm import tqdm

from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import EXTRACTED

logger = logging.getLogger(__name__)

# A file can change again within one tick of its file system's clock, which on FAT is 2 s, and
# keep its times. So the times of a file that was hashed sooner than this are not relied on.
SETTLING_SECONDS = 2.0
# A file that is gone may only have moved, so it is remembered for this long.
MISSING_SECONDS = 30 * 24 * 3600
_SAMPLES, _SAMPLE_BYTES = 16, 4096

# `former` is the file that had the path before, if that may live on under another name.
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY, inode TEXT, version TEXT, changed INTEGER, sample TEXT, content TEXT,
    former TEXT, missing_since REAL
);
CREATE INDEX IF NOT EXISTS by_inode ON files (inode, version);
"""


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _sample_of(path: Path, size: int) -> str:
    total = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        for index in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * index // (_SAMPLES - 1))
            total.update(file.read(_SAMPLE_BYTES))
    return total.hexdigest()[:32]


class ContentIds:
    """The hashes of the videos that have been seen, kept in the cache folder."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, video: Path) -> str:
        """Costs a `stat` for a known file, 64 kB of reading for a moved one, and else all of it."""
        try:
            return self._identify(video.resolve())
        except OSError as error:
            raise InputError(f"{video} cannot be read: {error.strerror}.") from None

    def _identify(self, video: Path) -> str:
        path, status, now = os.fsencode(video), video.stat(), time.time()
        inode, version = str(status.st_ino), f"{status.st_size} {status.st_mtime_ns}"
        query = "SELECT inode, version, changed, content, former FROM files WHERE path = ?"
        known = self._database.execute(query, (path,)).fetchone()
        if known and known[:3] == (inode, version, status.st_ctime_ns):
            return str(known[3])

        sample, moved = _sample_of(video, status.st_size), None
        # A file that changed where it lies is read again, even if its size and date were kept.
        if not known or known[0] != inode:
            query = "SELECT content FROM files WHERE inode = ? AND version = ? AND sample = ?"
            moved = self._database.execute(query, (inode, version, sample)).fetchone()
        content = moved[0] if moved else hash_of(video)
        former = known and (known[4] if known[0] == inode else known[3])
        if abs(now - status.st_ctime) < SETTLING_SECONDS and not moved:
            version = ""
        self._database.execute(
            "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
            (path, inode, version, status.st_ctime_ns, sample, content, former),
        )
        return content

    def forget_missing(self, folder: Path) -> None:
        """Forgets the files under the folder that have been gone for long."""
        prefix, now = os.fsencode(folder.resolve() / "_")[:-1], time.time()
        query = "SELECT path, missing_since FROM files WHERE substr(path, 1, ?) = ?"
        for path, since in self._database.execute(query, (len(prefix), prefix)).fetchall():
            exists = Path(os.fsdecode(path)).exists()
            if exists == (since is not None):
                query = "UPDATE files SET missing_since = ? WHERE path = ?"
                self._database.execute(query, (None if exists else now, path))
            elif not exists and now - since > MISSING_SECONDS:
                self._database.execute("DELETE FROM files WHERE path = ?", (path,))

    def in_use(self) -> set[str]:
        """The contents that some file has, or may still have."""
        rows = self._database.execute("SELECT content, former FROM files")
        return {content for row in rows for content in row if content}


@contextlib.contextmanager
def content_ids() -> Iterator[ContentIds]:
    path = EXTRACTED.folder / "videos.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(
            sqlite3.connect(path, timeout=60, isolation_level=None)
        ) as database:
            database.executescript(_SCHEMA)
            yield ContentIds(database)
    except sqlite3.Error as error:
        raise InputError(
            f"{path} cannot be used: {error}. If it is damaged, delete it: it is only a cache."
        ) from None


def identify(
    videos: Mapping[str, Path], ids: ContentIds
) -> tuple[dict[str, str], list[InputError]]:
    """The content of each video by its name, and the errors of those that cannot be read."""
    contents, errors = {}, []
    bar = tqdm(videos.items(), "Identifying", unit="video", leave=False, disable=None, delay=2)
    for name, video in bar:
        try:
            contents[name] = ids.of(video)
        except InputError as error:
            logger.warning("%s", error)
            errors.append(error)
    return contents, errors
