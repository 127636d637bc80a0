"""The videos that the app offers: those of the user's folder, and uploads."""

import logging
import os
import shutil
import threading
from pathlib import Path
from typing import IO

import regex

from input_pipeline.features.progress import Progress
from input_pipeline.video.finding import find_videos, is_video, list_folder
from whenwhat.app import media
from whenwhat.search.library import Library
from whenwhat_core.errors import InputError

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 5  # to wait for the indexer. An index survives being cut off.


class _Closed(Exception):
    """Stops the indexing."""


class Shelf:
    """A folder, or one video, which is indexed in the background. Videos play before that."""

    def __init__(self, folder: Path, library: Library) -> None:
        self.folder, self.library = folder, library
        self.files: dict[str, Path] = {}
        self.progress: Progress | None = None
        self.problems: list[str] = []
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
            self.files, self._is_wanted = self._listing(), True
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._indexer.join(_CLOSING_SECONDS)

    def _listing(self) -> dict[str, Path]:
        return list_folder(self.folder).videos if self.folder.is_dir() else find_videos(self.folder)

    def _index(self) -> None:
        while True:
            with self._changed:
                self._is_updating, self.progress = False, None
                self._changed.wait_for(lambda: self._is_wanted or self._is_closed)
                if self._is_closed:
                    return
                self._is_wanted, self._is_updating = False, True
            try:
                errors = self.library.update(self._report, thorough=False)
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


class Uploads(Shelf):
    """In a temporary folder of the app's own."""

    def close(self) -> None:
        super().close()
        self.library.remove_index()

    def receive(self, file_name: str, content: IO[bytes]) -> str:
        """Returns the video's name. One that is taken gets a number."""
        stem, ending = os.path.splitext(file_name)  # noqa: PTH122
        stem = regex.sub(r"[^\w ()-]+", "_", stem).strip()[:60] or "video"
        ending = ending if regex.fullmatch(r"\.[A-Za-z0-9]{1,8}", ending) else ""
        incoming = self.folder / f".{os.urandom(8).hex()}"  # hidden folders are not listed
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
                path.rename(self.folder / f"{name}{ending}")
                self.refresh()
            return name
        except InputError as error:
            raise InputError(str(error).replace(str(path), file_name)) from None
        finally:
            shutil.rmtree(incoming)
