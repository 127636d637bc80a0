"""A library's search index: every video's rows, and a key for each row.

Rows (float16) and keys (int8) are appended to two files, and the cache's catalogue says where each
video's segment of them lies. It does so only once they are on disk, so a writer may be killed at
any moment, and readers need no lock.

An item whose version ends in `ROUGH` comes from a quick pass. Its segment stands in for that of the
plain version until there is one.
"""

import contextlib
import dataclasses
import logging
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import filelock
import numkong
import numpy as np

from input_pipeline.features.collection import Item, VideoRows
from input_pipeline.features.extracted import ROUGH
from input_pipeline.features.progress import Progress, Report
from whenwhat_core.errors import InputError, is_passing
from whenwhat_core.io.cache import INDEXES, Lease, entry_name, evicted_until, record_use
from whenwhat_core.io.catalogue import catalogue, import_index
from whenwhat_core.io.files import sync, writing
from whenwhat_core.io.printable import printable

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0

Keys = Callable[[VideoRows], np.ndarray]


class Indexable(Protocol):
    """What an index is made of."""

    @property
    def items(self) -> Sequence[Item]: ...

    def read(
        self, items: Sequence[Item], report: Report
    ) -> Iterator[tuple[Item, VideoRows | InputError]]:
        """The videos of those items, in any order."""

    def duration(self, item: Item) -> float | None: ...


class Segment(NamedTuple):
    """Where one version of a video lies in the two files."""

    start: int
    rows: int
    scale: float  # of its keys
    extent: float
    duration: float | None
    checksum: int | None = None
    gone_since: float | None = None  # the time from which no file has had this version

    @property
    def part(self) -> slice:
        return slice(self.start, self.start + self.rows)


def _quantized(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    scale = float(np.abs(vectors).max()) / 127 or 1.0
    return np.rint(vectors / scale).astype(np.int8), scale


def _checksum(rows: np.ndarray, keys: np.ndarray) -> int:
    """Of a segment's first, middle and last row, which is cheap enough to check at each update."""
    sample = [0, len(rows) // 2, -1]
    return zlib.crc32(rows[sample].tobytes() + keys[sample].tobytes())


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """An index as it was at one moment: its videos, with a segment for each."""

    items: Sequence[Item]
    segments: Sequence[Segment]
    rows: np.ndarray
    keys: np.ndarray
    rough: frozenset[str] = frozenset()  # the items' versions that have had only a quick pass
    done: frozenset[str] = frozenset()  # the versions that have had the full pass, or have failed

    @staticmethod
    def in_memory(videos: Iterable[tuple[str, VideoRows]], keys_of: Keys) -> "Snapshot":
        items, segments, rows, keys, start = [], [], [], [], 0
        for name, video in videos:
            own, scale = _quantized(keys_of(video))
            items.append(Item(name, b"", name))
            segments.append(Segment(start, len(own), scale, video.extent, video.duration))
            rows.append(video.rows)
            keys.append(own)
            start += len(own)
        all_rows, all_keys = (np.concatenate(each or [np.zeros(0)]) for each in (rows, keys))
        return Snapshot(items, segments, all_rows, all_keys)

    def video(self, number: int, part: slice = slice(None)) -> VideoRows:
        """The video at that place in `items`, or some of its rows."""
        segment = self.segments[number]
        rows = self.rows[segment.part][part]
        duration = segment.duration if len(rows) == segment.rows else None
        return VideoRows(rows, segment.extent * len(rows) / segment.rows, duration)

    def products(self, query: np.ndarray) -> np.ndarray:
        """The query's product with every key, up to a constant and each segment's `scale`."""
        return np.asarray(numkong.cdist(self.keys, _quantized(query)[0][None], "dot"))[:, 0]

    def cosines(self, vector: np.ndarray) -> np.ndarray:
        """Of the vector with every row."""
        distances = numkong.cdist(self.rows, vector.astype(np.float16)[None], "angular")
        return 1 - np.asarray(distances, np.float32)[:, 0]


@dataclasses.dataclass
class _Records:
    """What the catalogue holds of one index."""

    folder: Path
    model: str  # stands for all that the rows and keys depend on
    # In the files' names, so that new files can be written while the old ones are being searched.
    generation: int = dataclasses.field(default_factory=time.time_ns)
    row_width: int = 0
    key_width: int = 0
    length: int = 0  # the rows in the files, with those of videos that are gone
    items: list[Item] = dataclasses.field(default_factory=list)
    segments: dict[str, Segment] = dataclasses.field(default_factory=dict)  # by version
    # Why a file's content could not be read, by the file and its version.
    failures: dict[tuple[bytes, str], str] = dataclasses.field(default_factory=dict)

    @staticmethod
    def load(folder: Path, model: str) -> "_Records":
        """What another model left in the folder counts as empty."""
        with catalogue() as database:

            def select(table: str) -> list[tuple]:
                query = f"SELECT * FROM {table} WHERE entry = ? ORDER BY rowid"
                return [row[1:] for row in database.execute(query, [entry_name(folder)])]

            found = select("indexes")
            if not found or found[0][0] != model:
                return _Records(folder, model)
            records = _Records(folder, *found[0][:-1])
            records.items = [Item(*row) for row in select("items")]
            records.segments = {row[0]: Segment(*row[1:]) for row in select("segments")}
            records.failures = {row[:2]: row[2] for row in select("failures")}
        return records

    def save(self, saved: "_Records | None") -> None:
        """Writes what differs from the records that were `saved` before, or else everything."""
        entry = entry_name(self.folder)
        sizes = self.model, self.generation, self.row_width, self.key_width, self.length
        with catalogue(write=True) as database:

            def put(table: str, rows: Iterable[tuple], *, clear: bool = True) -> None:
                if clear:
                    database.execute(f"DELETE FROM {table} WHERE entry = ?", [entry])
                for row in rows:
                    database.execute(
                        f"REPLACE INTO {table} VALUES (?{', ?' * len(row)})", (entry, *row)
                    )

            query = "UPDATE indexes SET (length, row_width, key_width, revision) = (?, ?, ?, ?)"
            values = self.length, self.row_width, self.key_width, uuid.uuid4().hex, entry
            if not (saved and database.execute(f"{query} WHERE entry = ?", values).rowcount):
                saved = None
                put("indexes", [(*sizes, uuid.uuid4().hex)])
                put("items", self.items)
            new = self.segments.keys() - (saved.segments if saved else ())
            put("segments", ((version, *self.segments[version]) for version in new), clear=False)
            put("failures", ((*key, message) for key, message in self.failures.items()))

    def copy(self) -> "_Records":
        return dataclasses.replace(self, segments={**self.segments}, failures={**self.failures})

    @property
    def files(self) -> tuple[Path, Path]:
        return self.folder / f"{self.generation}.rows", self.folder / f"{self.generation}.keys"

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the keys, mapped. They are shorter than `length` if a file is damaged."""

        def mapped(file: Path, dtype: type, width: int) -> np.ndarray:
            with contextlib.suppress(FileNotFoundError, ValueError):  # it is missing or empty
                content = np.asarray(np.memmap(file, np.uint8, "r"))
                size = width * np.dtype(dtype).itemsize
                count = min(len(content) // size, self.length) if size else 0
                return content[: count * size].view(dtype).reshape(count, width)
            return np.zeros((0, width), dtype)

        rows, keys = self.files
        return mapped(rows, np.float16, self.row_width), mapped(keys, np.int8, self.key_width)

    def snapshot(self) -> Snapshot:
        rows, keys = self.arrays()
        length = min(len(rows), len(keys))
        whole = {v: each for v, each in self.segments.items() if each.part.stop <= length}
        done = frozenset([*whole, *(version for _, version in self.failures)])
        rough = frozenset(i.version for i in self.items if i.version + ROUGH in whole) - done
        whole |= {version: whole[version + ROUGH] for version in rough}
        items = [item for item in self.items if item.version in whole]
        return Snapshot(items, [whole[item.version] for item in items], rows, keys, rough, done)

    def append(self, rows: np.ndarray, keys: np.ndarray) -> int:
        """Returns their start. Whatever a killed writer left from there on is overwritten."""
        start, self.row_width, self.key_width = self.length, rows.shape[1], keys.shape[1]
        for path, array in zip(self.files, (rows, keys), strict=True):
            path.touch()
            with writing(path), path.open("r+b") as file:
                file.seek(start * array[0].nbytes)
                file.write(array.tobytes())
        self.length += len(rows)
        return start


class Index:
    def __init__(self, name: str, model: str) -> None:
        """`name` stands for what is indexed, and `model` for all that rows and keys depend on."""
        self.folder, self._model = INDEXES.folder / name, model
        self._latest: tuple[object, Snapshot] | None = None
        if not self._revision():
            import_index(entry_name(self.folder))

    def _revision(self) -> object:
        with catalogue() as database:
            query = "SELECT revision FROM indexes WHERE entry = ?"
            return database.execute(query, [entry_name(self.folder)]).fetchone()

    def snapshot(self) -> Snapshot:
        """The same object for as long as the index does not change."""
        while True:
            revision = self._revision()
            if self._latest and self._latest[0] == revision:
                return self._latest[1]
            records = _Records.load(self.folder, self._model)
            self._latest = latest = revision, records.snapshot()
            # Its files are missing if a writer has just replaced them. The revision is then new.
            if len(latest[1].keys) == len(latest[1].rows) == records.length:
                return latest[1]

    def update(
        self, videos: Indexable, keys_of: Keys, report: Report, *, thorough: bool
    ) -> list[InputError]:
        """Makes it an index of those videos, and returns the errors of those that it lacks.

        Only a `thorough` update waits for another process's, and retries content that has failed.
        """
        with Lease(self.folder), contextlib.ExitStack() as stack:
            lock = filelock.FileLock(self.folder / "lock")
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                logger.warning("Another process is indexing these videos, and has not finished.")
                if not thorough:
                    return []
                stack.enter_context(lock)
            stack.callback(record_use, [self.folder])
            writer = _Writer(_Records.load(self.folder, self._model), videos, retry=thorough)
            stack.callback(writer.commit)
            return writer.add_missing(keys_of, report)


def _plain(item: Item) -> Item:
    return item._replace(version=item.version.removesuffix(ROUGH))


class _Writer:
    def __init__(self, records: _Records, videos: Indexable, *, retry: bool) -> None:
        """Brings the records up to date with the items, as far as it can without reading any."""
        self._records, self._videos, items, before = records, videos, videos.items, records.copy()
        records.items = [_plain(item) for item in items if item.version]
        self._unreadable = [item for item in items if not item.version]
        present = {(item.file, item.version) for item in records.items if not retry}
        records.failures = {key: text for key, text in records.failures.items() if key in present}
        self._check_segments()
        self._compact()
        self._saved: _Records | None = before if before == records else None
        self._committed = time.monotonic()
        self.commit()

    def _check_segments(self) -> None:
        """Forgets damaged segments, and notes which videos are gone or back."""
        records, now, whole = self._records, time.time(), {}
        (rows, keys), wanted = records.arrays(), {item.version: item for item in records.items}
        for version, segment in records.segments.items():
            own = rows[segment.part], keys[segment.part]
            if len(own[0]) == len(own[1]) == segment.rows:
                checksum = _checksum(*own)
                is_imported = segment.checksum is None and (own[0][-1].any() or own[0].any())
                if is_imported and version in wanted:  # format 2 kept no video file's duration
                    with contextlib.suppress(InputError):
                        segment = segment._replace(duration=self._videos.duration(wanted[version]))
                if is_imported or checksum == segment.checksum:
                    is_wanted = version.removesuffix(ROUGH) in wanted
                    gone_since = None if is_wanted else segment.gone_since or now
                    whole[version] = segment._replace(checksum=checksum, gone_since=gone_since)
        if damaged := len(records.segments) - len(whole):
            logger.warning("The index is damaged, so %d of its videos are added again.", damaged)
        records.segments, records.length = whole, min(len(rows), len(keys))

    def _compact(self) -> None:
        """Writes the files anew if over a third of their rows are no longer needed.

        A video that is gone may be on a drive that is unplugged. So its rows are kept until the
        cache has evicted something that was used more recently.
        """
        records, horizon = self._records, evicted_until()
        kept = {
            version: segment
            for version, segment in records.segments.items()
            if (segment.gone_since or horizon) >= horizon
            and not (version.endswith(ROUGH) and version.removesuffix(ROUGH) in records.segments)
        }
        if 3 * sum(segment.rows for segment in kept.values()) >= 2 * records.length:
            return
        rows, keys = records.arrays()
        records.generation, records.length, self._saved = time.time_ns(), 0, None
        records.segments = {
            version: segment._replace(start=records.append(rows[segment.part], keys[segment.part]))
            for version, segment in kept.items()
        }

    def add_missing(self, keys_of: Keys, report: Report) -> list[InputError]:
        records, errors, missing = self._records, [], dict[str, Item]()
        for item in self._videos.items:
            version = _plain(item).version
            if message := records.failures.get((item.file, version)):
                logger.warning("Not searched: %s", message)
                errors.append(InputError(message))
            elif version and records.segments.keys().isdisjoint([version, item.version]):
                missing.setdefault(item.version, item)

        def commit_and_report(progress: Progress) -> None:
            self._commit_if_due()
            report(progress)

        todo = [*self._unreadable, *missing.values()]
        for item, video in self._videos.read(todo, commit_and_report) if todo else ():
            if isinstance(video, InputError):
                errors.append(video)
                if not is_passing(video):
                    records.failures[item.file, _plain(item).version] = printable(str(video))
            else:
                keys, scale = _quantized(keys_of(video))
                start, checksum = records.append(video.rows, keys), _checksum(video.rows, keys)
                segment = Segment(start, len(keys), scale, video.extent, video.duration, checksum)
                records.segments[item.version] = segment
            self._commit_if_due()
        self._compact()
        return errors

    def _commit_if_due(self) -> None:
        if time.monotonic() > self._committed + _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        records = self._records
        if records != self._saved:
            for path in filter(Path.exists, records.files):
                sync(path)
            records.save(self._saved)
            self._saved = records.copy()
            for path in records.folder.iterdir():
                if path.suffix in (".rows", ".keys", ".msgpack") and path not in records.files:
                    with contextlib.suppress(PermissionError):  # on Windows, while it is mapped
                        path.unlink()
        self._committed = time.monotonic()
