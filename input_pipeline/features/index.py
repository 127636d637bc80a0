"""A collection's search index on disk: every video's rows, and a key for each row.

Rows (float16) and keys (int8) are appended to two files, and a catalogue says where each video's
lie. The catalogue is replaced in one step, and only once its rows are on disk. So a writer may be
killed at any moment, and readers need no lock.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import msgspec
import numkong
import numpy as np

from input_pipeline.features.collection import Collection, Item, Prepared
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_bytes, replace_file, writing
from whenwhat_core.io.paths import version_of

if TYPE_CHECKING:
    from input_pipeline.video.progress import Progress, Report

logger = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0


class Stored(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where one version of a video lies in the two files."""

    start: int
    rows: int
    scale: float  # of its keys
    extent: float
    duration: float | None


class Catalogue(msgspec.Struct):
    model: str  # stands for all that the rows and keys depend on
    format: int = 1
    generation: int = 0  # in the files' names, and raised when they are written anew
    row_width: int = 0
    key_width: int = 0
    length: int = 0  # rows in the files, with those of videos that are gone
    items: list[Item] = []
    stored: dict[str, Stored] = {}  # by version
    failed: dict[str, str] = {}  # the error of each version that could not be read


def _quantized(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    scale = float(np.abs(vectors).max()) / 127 or 1.0
    return np.rint(vectors / scale).astype(np.int8), scale


def _files(folder: Path, catalogue: Catalogue) -> tuple[Path, Path]:
    return folder / f"{catalogue.generation}.rows", folder / f"{catalogue.generation}.keys"


class Snapshot:
    """The index as it was at one moment. Its arrays are mapped, not read."""

    def __init__(self, folder: Path, catalogue: Catalogue) -> None:
        self.items = [item for item in catalogue.items if item.version in catalogue.stored]
        self.stored = [catalogue.stored[item.version] for item in self.items]

        def mapped(file: Path, dtype: type, width: int) -> np.ndarray:
            shape = catalogue.length, width
            return np.asarray(np.memmap(file, dtype, "r", shape=shape)) if shape[0] else np.zeros(0)

        rows, keys = _files(folder, catalogue)
        self.rows = mapped(rows, np.float16, catalogue.row_width)
        self.keys = mapped(keys, np.int8, catalogue.key_width)

    def products(self, query: np.ndarray) -> np.ndarray:
        """The query's product with every key, up to a constant and each video's `scale`."""
        return np.asarray(numkong.cdist(self.keys, _quantized(query)[0][None], "dot"))[:, 0]


class Index:
    def __init__(self, folder: Path, model: str) -> None:
        """What another `model` left in the folder counts as empty."""
        self._folder, self._model, self._file = folder, model, folder / "catalogue.msgpack"
        self._latest = "", Snapshot(folder, Catalogue(model))

    def _version(self) -> str:
        return version_of(self._file) if self._file.exists() else ""

    def _open(self) -> tuple[Catalogue, Snapshot]:
        catalogue = Catalogue(self._model)
        while version := self._version():
            try:
                found = msgspec.msgpack.decode(read_bytes(self._file), type=Catalogue)
                if (found.model, found.format) == (catalogue.model, catalogue.format):
                    return found, Snapshot(self._folder, found)
                catalogue.generation = found.generation + 1
                break
            except (FileNotFoundError, ValueError, InputError):
                if version == self._version():  # if not, a writer has just replaced the files
                    logger.warning("The index in %s is damaged, and is made again.", self._folder)
                    catalogue.generation = time.time_ns()
                    break
        return catalogue, Snapshot(self._folder, catalogue)

    def snapshot(self) -> Snapshot:
        """The same object for as long as the index does not change."""
        if (version := self._version()) != self._latest[0]:
            self._latest = version, self._open()[1]
        return self._latest[1]

    def update(
        self,
        collection: Collection,
        keys_of: Callable[[Prepared], np.ndarray],
        report: "Report",
        *,
        thorough: bool,
    ) -> list[InputError]:
        """Follows the collection, and returns the errors of the videos that it lacks.

        Only a `thorough` update waits for another process's, and retries files that have failed.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            lock = filelock.FileLock(self._folder / "lock")
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                logger.warning("Another process is indexing these videos, and has not finished.")
                if not thorough:
                    return []
                stack.enter_context(lock)
            writer = _Writer(self._folder, self._file, self._open()[0])
            stack.callback(writer.commit)
            return collection.errors + writer.follow(collection, keys_of, report, retry=thorough)


class _Writer:
    def __init__(self, folder: Path, file: Path, catalogue: Catalogue) -> None:
        self._folder, self._file, self._catalogue = folder, file, catalogue
        self._changed, self._committed = False, time.monotonic()

    def follow(
        self,
        collection: Collection,
        keys_of: Callable[[Prepared], np.ndarray],
        report: "Report",
        *,
        retry: bool,
    ) -> list[InputError]:
        catalogue, wanted = self._catalogue, {item.version: item for item in collection.items}
        self._changed = catalogue.items != collection.items or (retry and bool(catalogue.failed))
        catalogue.items = collection.items
        catalogue.stored = {v: each for v, each in catalogue.stored.items() if v in wanted}
        catalogue.failed = {v: e for v, e in catalogue.failed.items() if v in wanted and not retry}
        for message in catalogue.failed.values():
            logger.warning("Not searched: %s", message)
        self._compact()
        self.commit()

        def commit_and_report(progress: "Progress") -> None:
            self._commit_if_due()
            report(progress)

        done = catalogue.stored.keys() | catalogue.failed.keys()
        todo = [item for version, item in wanted.items() if version not in done]
        for item, video in collection.read(todo, commit_and_report) if todo else ():
            if isinstance(video, InputError):
                catalogue.failed[item.version] = str(video)
            else:
                keys, scale = _quantized(keys_of(video))
                start = self._append(video.rows, keys)
                stored = Stored(start, len(keys), scale, video.extent, video.duration)
                catalogue.stored[item.version] = stored
            self._changed = True
            self._commit_if_due()
        return [*map(InputError, catalogue.failed.values())]

    def _append(self, rows: np.ndarray, keys: np.ndarray) -> int:
        """Returns their start. Whatever a killed writer left from there on is overwritten."""
        catalogue, start = self._catalogue, self._catalogue.length
        catalogue.row_width, catalogue.key_width = rows.shape[1], keys.shape[1]
        for path, array in zip(_files(self._folder, catalogue), (rows, keys), strict=True):
            with writing(path), path.open("ab") as file:
                file.truncate(start * array[0].nbytes)
                file.write(array.tobytes())
        catalogue.length += len(rows)
        return start

    def _compact(self) -> None:
        """Writes the files anew once over half of their rows are of videos that are gone."""
        old = self._catalogue
        if 2 * sum(each.rows for each in old.stored.values()) >= old.length:
            return
        before = Snapshot(self._folder, old)
        new = msgspec.structs.replace(old, generation=old.generation + 1, length=0, stored={})
        # Until it is whole, a commit must not name the new generation.
        writer = _Writer(self._folder, self._file, new)
        for version, each in old.stored.items():
            part = slice(each.start, each.start + each.rows)
            start = writer._append(before.rows[part], before.keys[part])
            new.stored[version] = msgspec.structs.replace(each, start=start)
        old.generation, old.length, old.stored = new.generation, new.length, new.stored
        self._changed = True

    def _commit_if_due(self) -> None:
        if time.monotonic() > self._committed + _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        if not self._changed:
            return
        current = _files(self._folder, self._catalogue)
        for path in filter(Path.exists, current):
            with path.open("ab") as file:
                os.fsync(file.fileno())
        replace_file(self._file, msgspec.msgpack.encode(self._catalogue))
        self._changed, self._committed = False, time.monotonic()
        for path in self._folder.iterdir():
            if path.suffix in (".rows", ".keys", ".partial") and path not in current:
                with contextlib.suppress(PermissionError):  # on Windows, while a reader has it
                    path.unlink()
