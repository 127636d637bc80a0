"""The one content hash: a file's SHA-256, kept in the catalogue so that the file is read once."""

import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from whenwhat_core.io.catalogue import catalogue

# A file can change again within one tick of its file system's clock, which on FAT is 2 s, and
# keep its times. So the hash of a file that has changed more recently than this is not kept.
SETTLING_SECONDS = 2.0
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_FILES_AT_ONCE = 500  # that are looked up in one transaction
_SAVE_SECONDS = 5.0  # an interruption loses at most this much reading, and one file's


class _Status(NamedTuple):
    """What is known of a file without reading it."""

    path: bytes
    inode: str
    version: str  # its size and date, which moving it keeps
    changed: int

    @staticmethod
    def of(file: Path) -> "_Status":
        status = file.stat()
        version = f"{status.st_size} {status.st_mtime_ns}"
        path = os.fsencode(os.path.realpath(file))
        return _Status(path, str(status.st_ino), version, status.st_ctime_ns)


def sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _sample(file: Path) -> str:
    """A hash of evenly spaced pieces."""
    total = hashlib.sha256()
    with file.open("rb", buffering=0) as opened:
        size = opened.seek(0, os.SEEK_END)
        for index in range(_SAMPLES):
            opened.seek(max(size - _SAMPLE_BYTES, 0) * index // (_SAMPLES - 1))
            total.update(opened.read(_SAMPLE_BYTES))
    return total.hexdigest()[:32]


def _look_up(database: sqlite3.Connection, status: _Status) -> str | dict[str, str]:
    """The file's hash or, by their samples, those of the files that may have been moved here."""
    query = "SELECT path, changed, sample, hash FROM hashes WHERE inode = ? AND version = ?"
    rows = database.execute(query, (status.inode, status.version)).fetchall()
    for path, changed, _, known in rows:
        if path == status.path:
            # A file that has changed where it lies is read again, even if it kept its date.
            return known if changed == status.changed else {}
    return {sample: known for _, _, sample, known in rows}


def _save(rows: list[tuple[object, ...]]) -> None:
    if rows:  # a full or read-only cache only costs reading the files again
        with contextlib.suppress(OSError), catalogue(write=True) as database:
            database.executemany("REPLACE INTO hashes VALUES (?, ?, ?, ?, ?, ?)", rows)
        rows.clear()


def content_hashes(files: Sequence[Path]) -> dict[Path, str | OSError]:
    """Costs a `stat` for a known file, 64 kB of reading for a moved one, and else all of it."""
    hashes: dict[Path, str | OSError] = {}
    statuses, known = {}, {}
    for file in files:
        try:
            statuses[file] = _Status.of(file)
        except OSError as error:
            hashes[file] = error
    listed = list(statuses)
    for start in range(0, len(listed), _FILES_AT_ONCE):
        with contextlib.suppress(OSError), catalogue() as database:
            for file in listed[start : start + _FILES_AT_ONCE]:
                found = _look_up(database, statuses[file])
                if isinstance(found, str):
                    hashes[file] = found
                else:
                    known[file] = found

    unsaved, saved = list[tuple[object, ...]](), time.monotonic()
    new = [file for file in listed if file not in hashes]
    for file in tqdm(new, "Identifying", unit="file", leave=False, disable=None, delay=2):
        is_settled = abs(time.time() - statuses[file].changed / 1e9) >= SETTLING_SECONDS
        try:
            sample = _sample(file)
            hashes[file] = known.get(file, {}).get(sample) or sha256(file)
        except OSError as error:
            hashes[file] = error
            continue
        if is_settled:
            unsaved.append((*statuses[file], sample, hashes[file]))
        if time.monotonic() > saved + _SAVE_SECONDS:
            _save(unsaved)
            saved = time.monotonic()
    _save(unsaved)
    return hashes


def content_hash(file: Path) -> str:
    if isinstance(found := content_hashes([file])[file], OSError):
        raise found
    return found
