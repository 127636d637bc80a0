"""The features of video files, which are kept in the cache as `extracted/RECIPE/CONTENT.npy`.

RECIPE stands for the backbone's weights and the step, and CONTENT for the video's bytes. So a
video is extracted once, whatever it is called and whichever command asks for it. Until then
`CONTENT.rough.npy` may hold the rows of a quick pass, which the full pass does not compute again.
"""

import contextlib
import copy
import itertools
import logging
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from input_pipeline.features.progress import Report, progress_bar
from input_pipeline.features.readers import FeatureSource, map_array_file
from input_pipeline.features.recipe import Extraction
from input_pipeline.video.finding import SUBTITLE_SUFFIXES
from whenwhat_core.backbones.hub import DEMO_BACKBONE, FAST
from whenwhat_core.errors import InputError, PassingError
from whenwhat_core.io.cache import EXTRACTED, Lease, job_lock, record_use
from whenwhat_core.io.files import digest, sync
from whenwhat_core.io.hashes import content_hashes

logger = logging.getLogger(__name__)

# Raise it when a change to decoding changes features, so that they are extracted again.
CACHE_VERSION = 1
_ID_LENGTH = 32
ROUGH = ".rough"  # ends the version of a video that is read by a quick pass


def content_ids(files: Sequence[Path]) -> dict[Path, str | InputError]:
    """For each file the start of its hash, which names its features, or else why it has none."""
    return {
        file: PassingError(f"{file} cannot be read: {found.strerror}.")
        if isinstance(found, OSError)
        else found[:_ID_LENGTH]
        for file, found in content_hashes(files).items()
    }


def _keep(scratch: Path, file: Path, rough: Path) -> None:
    """Full features take the place of the video's `rough` ones."""
    sync(scratch)
    scratch.replace(file)
    replaced = [rough] if file != rough and rough.exists() else []
    for each in replaced:
        each.unlink(missing_ok=True)
    record_use([file, *replaced])


class ExtractedSource(FeatureSource):
    """Video files or subtitle tracks, whose features `make` extracts if the cache lacks them."""

    def __init__(self, path: Path, videos: Mapping[str, Path], extraction: Extraction) -> None:
        """`videos` are the files under `path`, by name."""
        self._recipe = extraction = extraction.with_weights()
        kind = digest(extraction.weights, extraction.step, *filter(None, [extraction.word_columns]))
        self._folder = EXTRACTED.folder / f"{CACHE_VERSION}-{kind}"
        self._contents = content_ids([*dict.fromkeys(videos.values())])
        self._lease = Lease(self._folder)
        self._rough: set[str] = set()  # the contents that are read by a quick pass
        super().__init__(path, dict(videos), extraction)

    def rough(self, done: Container[str], least_seconds: float) -> Self | None:
        """A copy that reads by a quick pass the videos that have no features yet.

        There is none unless those last so many seconds, without the contents that are `done`.
        """
        if not self._recipe.backbone.endswith(FAST):
            return None
        videos = {
            content: file
            for file, content in self._contents.items()
            if isinstance(content, str)
            and content not in done
            and file.suffix.lower() not in SUBTITLE_SUFFIXES
            and not (self._folder / f"{content}.npy").exists()
        }
        if not videos:
            return None
        from input_pipeline.features.extraction import stated_seconds  # which imports JAX and PyAV

        totals = itertools.accumulate(map(stated_seconds, videos.values()))
        if not any(total >= least_seconds for total in totals):
            return None
        other = copy.copy(self)
        other._rough = set(videos)
        return other

    def let_go(self) -> None:
        """Allows the cache to evict the features that have been made so far."""
        self._lease, earlier = Lease(self._folder), self._lease
        earlier.release()

    def original(self, video: str) -> Path:
        return self._entry(video)

    def file(self, video: str) -> Path:
        return self._folder / f"{self.versions([video])[0]}.npy"

    def place(self, video: str) -> str:
        return str(self.original(video))

    def versions(self, videos: Sequence[str]) -> list[str]:
        """A video's version is the id of its content, or "" if it cannot be read."""
        contents = (self._contents[self.original(video)] for video in videos)
        return [c + ROUGH * (c in self._rough) if isinstance(c, str) else "" for c in contents]

    def make(
        self, videos: Sequence[str], report: Report | None = None
    ) -> Iterator[tuple[str, InputError | None]]:
        """Each error is logged too. `report` takes the progress in place of a bar."""
        copies = defaultdict[Path, list[str]](list)  # the videos that share each file of features
        for video in videos:
            if isinstance(error := self._contents[self.original(video)], InputError):
                logger.warning("%s", error)
                yield video, error
            else:
                copies[self.file(video)].append(video)
        # Hosts that start on the same videos wait for each other. Other work goes on beside them.
        with job_lock(self._folder, digest(sorted(file.name for file in copies))) as scratch:
            cached = [file for file in copies if self._is_whole(file)]
            record_use(cached)
            yield from ((video, None) for file in cached for video in copies.pop(file))
            if copies:
                count, backbone = sum(map(len, copies.values())), self._recipe.backbone
                doing = "A quick first pass over" if self._rough else "Extracting"
                logger.info("%s %d of %d videos with %s.", doing, count, len(self.names), backbone)
                yield from self._extract(copies, scratch, report)

    def _is_whole(self, file: Path) -> bool:
        """A power cut can leave a file empty, cut short, or with zeros in place of its end."""
        rows = map_array_file(file)
        # Only the demo's backbone gives zeros itself, for a black frame.
        return rows is not None and bool(rows[-1:].any() or self._recipe.backbone == DEMO_BACKBONE)

    def _extract(
        self, copies: Mapping[Path, list[str]], scratch: Path, report: Report | None
    ) -> Iterator[tuple[str, InputError | None]]:
        # It imports JAX and PyAV.
        from input_pipeline.features.extraction import extract_each, read_known

        files = {self.original(videos[0]): file for file, videos in copies.items()}
        rough = {video: self._folder / f"{self._contents[video]}{ROUGH}.npy" for video in files}
        with progress_bar(report) as shown:
            for quick in {files[video] == rough[video] for video in files}:
                videos = [video for video in files if (files[video] == rough[video]) == quick]
                made = extract_each(
                    videos, self._recipe, scratch, shown, quick, lambda v: read_known(rough[v])
                )
                with contextlib.closing(made):
                    for video, error in made:
                        if error := self._change_of(video) or error:
                            logger.warning("%s", error)
                        else:
                            _keep(scratch, files[video], rough[video])
                        yield from ((name, error) for name in copies[files[video]])

    def _change_of(self, original: Path) -> InputError | None:
        """The error of a file that has changed, or gone, since it was identified."""
        if (content := content_ids([original])[original]) == self._contents[original]:
            return None
        if isinstance(content, InputError):
            return content
        return PassingError(f"{original} changed while it was being read. Try again.")
