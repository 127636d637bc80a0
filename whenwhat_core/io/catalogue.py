"""The cache's one catalogue: an SQLite file with the records of everything that is cached.

Cached files are named for what they hold, so they outlive the catalogue. If it is lost or damaged,
it starts again empty, and nothing else is removed.

The hosts of a cluster may share it. So it uses SQLite's rollback journal, which unlike the
write-ahead log works on a network file system, and no transaction is held during slow work.
"""

import contextlib
import functools
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import msgspec
import platformdirs

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 600  # for another process's transaction

_TABLES = (
    # The hash of each file that has been read, and the status that the file had then.
    """CREATE TABLE hashes (
        path BLOB PRIMARY KEY, inode TEXT, version TEXT, changed INTEGER, sample TEXT, hash TEXT
    )""",
    "CREATE INDEX hashes_by_inode ON hashes (inode, version)",
    # Each cached file or folder, by its path within the cache, and the time of its last use.
    "CREATE TABLE entries (entry TEXT PRIMARY KEY, bytes INTEGER, used REAL)",
    # The time of last use of the most recent entry that was evicted.
    "CREATE TABLE evicted (used REAL)",
    "INSERT INTO evicted VALUES (0)",
    # The files that commands wrote for the user, as they were then.
    "CREATE TABLE outputs (path BLOB PRIMARY KEY, hash TEXT)",
    # A search index, its videos, and where the rows of each lie in its files.
    """CREATE TABLE indexes (
        entry TEXT PRIMARY KEY, model TEXT, generation INTEGER, row_width INTEGER,
        key_width INTEGER, length INTEGER, revision TEXT
    )""",
    "CREATE TABLE items (entry TEXT REFERENCES indexes ON DELETE CASCADE, name, file, version)",
    "CREATE INDEX items_by_entry ON items (entry)",
    """CREATE TABLE segments (
        entry TEXT REFERENCES indexes ON DELETE CASCADE, version TEXT, start INTEGER, rows INTEGER,
        scale REAL, extent REAL, duration REAL, checksum INTEGER, gone_since REAL,
        PRIMARY KEY (entry, version)
    )""",
    """CREATE TABLE failures (
        entry TEXT REFERENCES indexes ON DELETE CASCADE, file BLOB, version TEXT, message TEXT
    )""",
)


def cache_folder() -> Path:
    folder = os.environ.get("WHENWHAT_CACHE") or platformdirs.user_cache_dir("whenwhat")
    return Path(folder).expanduser()


@contextlib.contextmanager
def catalogue(*, write: bool = False) -> Iterator[sqlite3.Connection]:
    """One transaction on the catalogue."""
    path = cache_folder() / "catalogue.sqlite"
    with transaction(path, _MIGRATIONS, write=write) as database:
        yield database


Migration = Callable[[sqlite3.Connection], object]


@contextlib.contextmanager
def transaction(
    path: Path, migrations: tuple[Migration, ...], *, write: bool
) -> Iterator[sqlite3.Connection]:
    """One transaction on a database in the cache, which first gets the migrations that it lacks.

    SQLite's errors, such as a full disk's, are raised as OSError.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _remove_if_damaged(path)
        with contextlib.closing(_connect(path)) as database, database:
            database.execute("PRAGMA foreign_keys = ON")
            is_old = _version(database) < len(migrations)
            database.execute("BEGIN IMMEDIATE" if write or is_old else "BEGIN")
            # The version is read again, since another process may have migrated it meanwhile.
            for version in range(_version(database), len(migrations)):
                migrations[version](database)
                database.execute(f"PRAGMA user_version = {version + 1}")
            yield database
    except sqlite3.Error as error:
        _remove_if_damaged.cache_clear()
        raise OSError(None, str(error), str(path)) from None


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


@functools.cache
def _remove_if_damaged(path: Path) -> None:
    """Checked once in a process, and again after an error."""
    with filelock.FileLock(f"{path}.check"):
        try:
            with contextlib.closing(_connect(path)) as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                    return
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
        logger.warning("%s is damaged, and is made again.", path)
        path.unlink()


def _create_tables(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)


def _import_video_hashes(database: sqlite3.Connection) -> None:
    """From the cache of format 2, so that no video has to be read again."""
    if (path := cache_folder() / "extracted/videos.sqlite").exists():
        with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(_connect(path)) as old:
            rows = old.execute("SELECT path, inode, version, changed, sample, content FROM files")
            database.executemany("REPLACE INTO hashes VALUES (?, ?, ?, ?, ?, ?)", rows)


# To change the tables, add a migration at the end.
_MIGRATIONS = (_create_tables, _import_video_hashes)


def import_index(entry: str) -> None:
    """Takes in the records that an index of format 2 kept in its own folder, if there are any.

    Its rows and keys stay where they are. Its failures are left out, as some were only passing.
    """
    if not (path := cache_folder() / entry / "catalogue.msgpack").exists():
        return
    with contextlib.suppress(msgspec.DecodeError), catalogue(write=True) as database:
        old = msgspec.msgpack.decode(path.read_bytes())
        sizes = [old[name] for name in ("model", "generation", "row_width", "key_width", "length")]
        insert = "INSERT OR IGNORE INTO indexes VALUES (?, ?, ?, ?, ?, ?, 'imported')"
        if database.execute(insert, (entry, *sizes)).rowcount:
            items = ((entry, *item) for item in old["items"])
            database.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)
            segments = ((entry, version, *place) for version, place in old["stored"].items())
            insert = "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL)"
            database.executemany(insert, segments)
