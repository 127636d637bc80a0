"""The captioner, shared by the requests about the video that is open."""

import functools
import threading
from pathlib import Path

from gebc_jax.serving.captioner import Captioner, Change
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import version_of


class SharedCaptioner:
    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner
        # The types of change, if the run cannot caption without being told one.
        self.required_labels = captioner.labels if captioner.needs_label else ()
        self._lock = threading.Lock()
        self._wanted: Path | None = None
        self._encoded = functools.lru_cache(4)(lambda path, version: captioner.encode(path))
        self._logged = functools.lru_cache(64)(self._log)

    def at(self, path: Path, seconds: float, label: str) -> Change:
        self._wanted = path
        with self._lock:
            video = self._encoded(path, version_of(path))
            # Features may end up to a row before the picture does.
            caption = self._captioner.caption(video, min(seconds, video.duration), label=label)
        return Change(seconds, *caption).in_words()

    def changes(self, path: Path) -> list[Change]:
        self._wanted = path
        with self._lock:
            return self._logged(path, version_of(path))

    def _log(self, path: Path, version: str) -> list[Change]:
        self._check_wanted(path)
        changes = []
        for change in self._captioner.changes(self._encoded(path, version)):
            self._check_wanted(path)
            changes.append(change.in_words())
        return changes

    def _check_wanted(self, path: Path) -> None:
        """So that browsing through videos piles up no work."""
        if self._wanted != path:
            raise InputError("Another video was opened meanwhile.")
