"""A folder of videos that is indexed once and searched many times."""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from hlgt_jax.grounder import Answer, Grounder, Query
from hlgt_jax.indexed import IndexedGrounder, Searchable
from hlgt_jax.search import Found, distinct
from hlgt_jax.serving.untrained import names_backbone
from input_pipeline.config import as_paths
from input_pipeline.features.collection import FileCollection
from input_pipeline.features.origin import Extraction
from input_pipeline.features.sources import DEFAULT_BACKBONE
from input_pipeline.video.progress import Progress, Report, progress_bar
from input_pipeline.video.subtitles import read_track
from input_pipeline.video.tracks import tracks_beside
from whenwhat_core.backbones.catalogue import has_image_tower
from whenwhat_core.backbones.hub import FAST, fast
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import INDEXES, remove_if_unused
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path, in_bucket

__all__ = ["Library", "Progress", "Result", "Video"]

logger = logging.getLogger(__name__)

SUBTITLE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Video(NamedTuple):
    path: Path
    duration: float  # seconds


class Result(NamedTuple):
    video: str  # its name within the library
    path: Path
    start: float  # seconds
    end: float
    score: float  # the probability that the sentence happens here
    subtitle: str = ""  # what the subtitles say there, if it was they that matched


def _load(run: str | Path | None, root: Path) -> Grounder:
    """A backbone reads videos by its fast variant, and features by the one that made them."""
    made = None
    with contextlib.suppress(InputError):  # among videos, a recipe.json may be the user's own
        made = Extraction.beside(root) if root.is_dir() else None
    name = str(run or (made.backbone if made else DEFAULT_BACKBONE))
    if names_backbone(name) and has_image_tower(name):
        is_exact = made and not made.backbone.endswith(FAST)
        name = name.removesuffix(FAST) if is_exact else fast(name)
    return Grounder.load(name)


class Library:
    """Finds sentences in a folder of videos, or of features, through an index in the cache.

    >>> library = Library("videos")
    >>> library.update()
    >>> (results,) = library.search(["a dog jumps into the pool"])

    One thread may `update` while others search, and so may other processes.
    """

    def __init__(
        self,
        folder: str | Path,
        run: str | Path | Grounder | None = None,
        *,
        subtitles: str | None = SUBTITLE_ENCODER,
        durations: Mapping[str, float] | None = None,
    ) -> None:
        """`run` is a run or a backbone, by default SigLIP. `subtitles` is a sentence encoder.

        `durations` are in seconds, by video, for features whose run has no step.
        """
        whole = as_path(folder)
        self._paths = [whole] if whole.exists() else as_paths(str(folder)) or [whole]
        for path in self._paths:
            if not path.exists():
                raise InputError(f"{path} does not exist.")
        self.folder, self._subtitles, self._durations = self._paths[0], subtitles, durations or {}
        self.grounder = run if isinstance(run, Grounder) else _load(run, self.folder)
        self._pictures = IndexedGrounder(self.grounder, self._place(self.grounder.index_name))
        self._videos_of = functools.lru_cache(1)(self._list)

    def _place(self, name: str) -> Path:
        paths = [path if in_bucket(path) else path.resolve() for path in self._paths]
        return INDEXES.folder / digest([os.fsencode(str(path)) for path in paths], name)

    @functools.cached_property
    def _speech(self) -> IndexedGrounder:
        return IndexedGrounder(Grounder.load(str(self._subtitles)), self._place("subtitles"))

    def update(self, progress: Report | None = None, *, thorough: bool = True) -> list[InputError]:
        """Follows the files that were added, changed, moved or deleted.

        Returns the errors of those that cannot be read, which are logged too. `progress` is called
        in place of drawing a bar, and may raise to stop. Without `thorough`, it neither waits for
        another process that is indexing the folder, nor retries files that have failed before.
        """
        with contextlib.nullcontext(progress) if progress else progress_bar() as report:
            collection = self.grounder.collection(self._paths, self._durations)
            errors = self._pictures.update(collection, report, thorough)
            if errors and not self._pictures.current().items:
                raise errors[0]
            if self._subtitles and isinstance(collection, FileCollection):
                errors += self._update_subtitles(collection.files, report, thorough)
        return errors

    def _update_subtitles(
        self, videos: Sequence[tuple[str, Path]], report: Report, thorough: bool
    ) -> list[InputError]:
        if not (tracks := tracks_beside(videos)) and not self._place("subtitles").exists():
            return []
        try:
            root = self._root()
            collection = FileCollection(root, tracks, self._speech.grounder.recipe, None)
            return self._speech.update(collection, report, thorough)
        except InputError as error:  # such as an encoder that cannot be downloaded
            logger.warning("Subtitles are not searched: %s", error)
            self._subtitles = None
            return [error]

    def _root(self) -> Path:
        """The folder that subtitle tracks are named within."""
        return self.folder if self.folder.is_dir() else self.folder.parent

    def _video(self, state: Searchable, number: int) -> Video:
        stored = state.stored[number]
        file = os.fsdecode(state.items[number].file)
        return Video(self.folder / file, stored.duration or stored.extent)

    @property
    def videos(self) -> Mapping[str, Video]:
        """Those that have been indexed so far, by name."""
        return self._videos_of(self._pictures.current())

    def _list(self, state: Searchable) -> dict[str, Video]:
        return {name: self._video(state, number) for name, number in state.numbers.items()}

    def remove_index(self) -> None:
        """For a folder that is going away. An index that is being updated stays."""
        for name in (self.grounder.index_name, "subtitles"):
            remove_if_unused(self._place(name))

    def answer(self, video: str, sentence: str) -> Answer:
        """What `Grounder.answer` gives for one whole video of the library."""
        state = self._pictures.current()
        if video not in state.numbers:
            raise InputError(f"The index of {self.folder} has no video named {video!r}.")
        return self.grounder.answer(state.encode(state.numbers[video]), [sentence])[0]

    def search(
        self,
        sentences: Sequence[str] | Sequence[Query],
        top: int = 10,
        videos: Collection[str] | None = None,
        *,
        exhaustive: bool = False,
    ) -> list[list[Result]]:
        """For each sentence its best moments, or none, in the index as it stands.

        The sentences may be given as `grounder.queries` returns them. `videos` limits the search to
        those names. `exhaustive` grounds every passage.
        """
        state, names = self._pictures.current(), None if videos is None else set(videos)
        queries = [each for each in sentences if isinstance(each, Query)]
        queries = queries or self.grounder.queries(cast(Sequence[str], sentences))
        patience = math.inf if exhaustive else self.grounder.patience
        results = [
            [
                Result(found.video, self._video(state, number).path, *found[1:])
                for number, found in state.search(query, top, names, patience)
            ]
            for query in queries
        ]
        if self._subtitles and self._place("subtitles").exists():
            said = self._search_subtitles(state, [query.text for query in queries], top, names)
            results = [distinct(a + b, top) for a, b in zip(results, said, strict=True)]
        return results

    def _search_subtitles(
        self, videos: Searchable, sentences: Sequence[str], top: int, names: set[str] | None
    ) -> list[list[Result]]:
        tracks, grounder = self._speech.current(), self._speech.grounder

        def result(track: int, found: Found) -> Result:
            video, cues = self._video(videos, videos.numbers[found.video]), []
            with contextlib.suppress(InputError):  # it may be gone since it was indexed
                cues = read_track(self._root() / os.fsdecode(tracks.items[track].file))
            said = [c.text for c in cues if found.start < (c.start + c.end) / 2 < found.end]
            end = min(found.end, video.duration)
            text = " ".join(dict.fromkeys(said))
            return Result(found.video, video.path, found.start, end, found.score, text)

        names = {name for name in videos.numbers if names is None or name in names}
        found = (
            tracks.search(q, top, names, grounder.patience) for q in grounder.queries(sentences)
        )
        return [[r for each in own if (r := result(*each)).start < r.end] for own in found]
