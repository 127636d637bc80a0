"""The videos that the app offers: those of the user's folder, and uploads."""

import contextlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import regex

from input_pipeline.features.progress import Progress
from input_pipeline.text.tracks import tracks_beside
from input_pipeline.video.finding import find_videos, is_video, list_folder
from whenwhat.app import media
from whenwhat.search.library import Library
from whenwhat_core.errors import InputError, is_passing
from whenwhat_core.io.paths import version_of

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 5  # to wait for the indexer. An index survives being cut off.
_CATCH_UP_SECONDS = 3  # that a search waits for new files. The page asks again when they are done.
_SLOW_LISTING_SECONDS = 0.1


def _version(path: Path) -> str:
    """Empty if the file cannot be reached."""
    try:
        return version_of(path)
    except OSError:
        return ""


class _Closed(Exception):
    """Stops the indexing."""


class IndexedFolder:
    """A folder, or one video, which is indexed in the background. Videos play before that."""

    def __init__(self, path: Path, library: Library, exclude: Sequence[str] = ()) -> None:
        self.path, self.library, self._exclude = path, library, exclude
        self.files: dict[str, Path] = {}
        self.versions: dict[Path, str] = {}  # of the videos and their subtitle tracks
        self.revision = 0  # counts the times that the files were found changed
        self.is_slow_to_list = False
        self.progress: Progress | None = None
        self.problems: list[str] = []
        self._broken = 0  # files that it is no use to try again until they change
        self._is_wanted = self._is_closed = self._is_updating = False
        self._changed = threading.Condition()
        self._indexer = threading.Thread(target=self._index, name="indexer", daemon=True)
        self._indexer.start()

    @property
    def is_indexing(self) -> bool:
        with self._changed:
            return self._is_wanted or self._is_updating

    def refresh(self) -> None:
        """Follows the files that have been added, changed or removed."""
        with self._changed:
            self._list_files()
            self._start_indexing()

    def catch_up(self) -> None:
        """A cheaper `refresh` for each search, which waits a little if the files have changed."""
        with self._changed:
            has_changed = self._list_files()
            if has_changed or len(self.files.keys() ^ self.library.videos.keys()) > self._broken:
                self._start_indexing()
            if has_changed:
                self._changed.wait_for(lambda: not self.is_indexing, _CATCH_UP_SECONDS)

    def file(self, name: str) -> tuple[Path, str] | None:
        """A video's path and its version. The folder is listed again if either is out of date."""
        path = self.files.get(name)
        if path and _version(path) != self.versions.get(path):
            self.refresh()
            path = self.files.get(name)
        return (path, _version(path)) if path else None

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._indexer.join(_CLOSING_SECONDS)

    def _list_files(self) -> bool:
        """Returns whether they have changed. A folder that has gone away has none."""
        files, tracks, began = {}, [], time.monotonic()
        with contextlib.suppress(InputError, OSError):  # indexing reports it
            if self.path.is_dir():
                listing = list_folder(self.path, self._exclude)
                files, tracks = listing.videos, [*listing.tracks.values()]
            else:
                files = find_videos(self.path)
                tracks = [track for _, track in tracks_beside(files)]
        versions = {path: _version(path) for path in [*files.values(), *tracks]}
        has_changed = versions != self.versions
        self.files, self.versions = files, versions
        self.revision += has_changed
        self.is_slow_to_list = time.monotonic() - began > _SLOW_LISTING_SECONDS
        return has_changed

    def _start_indexing(self) -> None:
        self._is_wanted = True
        self._changed.notify_all()

    def _index(self) -> None:
        while True:
            with self._changed:
                self._is_updating, self.progress = False, None
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_wanted or self._is_closed)
                if self._is_closed:
                    return
                self._is_wanted, self._is_updating = False, True
            try:
                self._broken = 0
                errors = self.library.update(self._report, thorough=False)
                self._broken = sum(not is_passing(error) for error in errors)
                self.problems = [*map(str, errors)]
            except _Closed:
                return
            except (InputError, OSError) as error:
                self.problems = [str(error)]
            except Exception as error:  # the page would otherwise wait for ever
                logger.exception("Indexing failed: %r", error)
                self.problems = [f"Indexing failed: {error!r}"]

    def _report(self, progress: Progress) -> None:
        if self._is_closed:
            raise _Closed
        self.progress = progress


class Uploads(IndexedFolder):
    """In a temporary folder of the app's own."""

    def close(self) -> None:
        super().close()
        self.library.remove_index()

    def receive(self, file_name: str, content: IO[bytes]) -> str:
        """Returns the video's name. One that is taken gets a number."""
        stem, ending = os.path.splitext(file_name)  # noqa: PTH122
        stem = regex.sub(r"[^\w ()-]+", "_", stem).strip()[:60] or "video"
        ending = ending if regex.fullmatch(r"\.[A-Za-z0-9]{1,8}", ending) else ""
        incoming = self.path / f".{os.urandom(8).hex()}"  # hidden folders are not listed
        incoming.mkdir()
        try:
            with (path := incoming / f"{stem}{ending}").open("wb") as file:
                shutil.copyfileobj(content, file, 2**20)
            media.duration(path)
            if not is_video(path):
                raise InputError(f"{path} is not named like a video.")
            with self._changed:
                taken, name, number = {name.casefold() for name in self.files}, stem, 1
                while name.casefold() in taken:
                    name = f"{stem} ({(number := number + 1)})"
                path.rename(self.path / f"{name}{ending}")
                self.refresh()
            return name
        except InputError as error:
            raise InputError(str(error).replace(str(path), file_name)) from None
        finally:
            shutil.rmtree(incoming)
