"""A folder of videos that is indexed once and searched many times."""

import contextlib
import dataclasses
import functools
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import jax
import numpy as np

from hlgt_jax.serving import grounder as one_video
from hlgt_jax.serving.grounder import Answer, EncodedVideo, Query
from hlgt_jax.serving.untrained import names_backbone
from input_pipeline.config import as_paths
from input_pipeline.features.collection import (
    DEFAULT_BACKBONE,
    DEFAULT_STEP,
    Collection,
    Item,
    VideoRows,
    open_collection,
)
from input_pipeline.features.extracted import ExtractedSource
from input_pipeline.features.progress import Report, progress_bar
from input_pipeline.features.recipe import Extraction
from input_pipeline.text.subtitles import read_track
from input_pipeline.text.tracks import tracks_beside
from input_pipeline.video.ids import VideoIds
from whenwhat.search.index import Index, Snapshot
from whenwhat.search.ranking import Found, Ranker, distinct, keys_of
from whenwhat_core.backbones.catalogue import has_image_tower
from whenwhat_core.backbones.hub import FAST, fast
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import INDEXES, remove_if_unused
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path, real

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


class Grounder(one_video.Grounder):
    """Finds sentences in one video or, with `search`, in many."""

    def search(
        self,
        videos: Mapping[str, EncodedVideo] | Iterable[tuple[str, EncodedVideo]],
        sentences: Sequence[str],
        *,
        top: int = 10,
    ) -> list[list[Found]]:
        """For each sentence, the best moments across videos that are encoded already.

        A `Library` finds the same, and keeps its index for the next time.
        """

        def rows() -> Iterator[tuple[str, VideoRows]]:
            for name, video in videos.items() if isinstance(videos, Mapping) else videos:
                self.check_own(video)
                yield name, video.features

        queries = self.queries(sentences)
        ranker = Ranker(self, Snapshot.in_memory(rows(), functools.partial(keys_of, self)))
        return [ranker.search(query, top) for query in queries]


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


def _step(grounder: Grounder) -> float:
    return DEFAULT_STEP if grounder.recipe.any_step else grounder.recipe.step


def _model_name(grounder: Grounder) -> str:
    """A backbone and the runs that start from it have the same keys, and so share an index."""
    backbones = [stream.backbone for stream in grounder.recipe.streams]
    return digest((backbones, _step(grounder)) if grounder.scales else grounder.run)


def _model_digest(grounder: Grounder) -> str:
    """Changes with whatever the rows and keys depend on."""
    streams = [(each.weights or each.backbone, each.width) for each in grounder.recipe.streams]
    learned = [] if grounder.scales else jax.tree.leaves(grounder.params)
    weights = [zlib.crc32(np.asarray(each).tobytes()) for each in learned]
    return digest(
        streams, _step(grounder), grounder.recipe.normalize, grounder.max_rows or 0, weights
    )


class ModelIndex:
    """A grounder with its index of one library."""

    def __init__(self, grounder: Grounder, name: str) -> None:
        self.grounder, self.index = grounder, Index(name, _model_digest(grounder))
        self._ranker = functools.lru_cache(1)(functools.partial(Ranker, grounder))

    def ranker(self) -> Ranker:
        """For the index as it stands."""
        return self._ranker(self.index.snapshot())

    def update(
        self,
        collection: Collection,
        report: Report,
        thorough: bool,
        rename: Callable[[str], str] = str,
    ) -> list[InputError]:
        """`rename` gives the name under which an item's moments are to be found."""
        names = {item._replace(name=rename(item.name)): item.name for item in collection.items}

        def read(
            items: Sequence[Item], report: Report
        ) -> Iterator[tuple[Item, VideoRows | InputError]]:
            wanted = {names[item]: item for item in items}
            return ((wanted[name], video) for name, video in collection.read([*wanted], report))

        keys = functools.partial(keys_of, self.grounder)
        return self.index.update([*names], read, keys, report, thorough=thorough)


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
        exclude: Sequence[str] = (),
    ) -> None:
        """`run` is a run or a backbone, by default SigLIP. `subtitles` is a sentence encoder.

        `durations` are in seconds, by video, for features whose run has no step. `exclude` has
        globs of the files and subfolders to pass over.
        """
        whole = as_path(folder)
        self._paths = [whole] if whole.exists() else as_paths(str(folder)) or [whole]
        for path in self._paths:
            if not path.exists():
                raise InputError(f"{path} does not exist.")
        self.folder, self._subtitles, self._durations = self._paths[0], subtitles, durations
        self._exclude = [exclude] if isinstance(exclude, str) else exclude
        self.grounder = run if isinstance(run, Grounder) else _load(run, self.folder)
        self._pictures = ModelIndex(self.grounder, self._index_name(_model_name(self.grounder)))
        self._videos_of = functools.lru_cache(1)(self._list)

    def _index_name(self, model: str) -> str:
        return digest([os.fsencode(str(real(path))) for path in self._paths], model)

    @property
    def _has_speech(self) -> bool:
        return (INDEXES.folder / self._index_name("subtitles")).exists()

    @functools.cached_property
    def _speech(self) -> ModelIndex:
        return ModelIndex(Grounder.load(str(self._subtitles)), self._index_name("subtitles"))

    def update(self, progress: Report | None = None, *, thorough: bool = True) -> list[InputError]:
        """Follows the files that were added, changed, moved or deleted.

        Returns the errors of those that cannot be read, which are logged too. `progress` is called
        in place of drawing a bar, and may raise to stop. Without `thorough`, it neither waits for
        another process that is indexing the folder, nor retries files whose content has failed.
        """
        collection = open_collection(
            self._paths,
            self.grounder.recipe,
            max_rows=self.grounder.max_rows,
            durations=self._durations,
            exclude=self._exclude,
        )
        with progress_bar(progress) as report:
            errors = self._pictures.update(collection, report, thorough)
            if errors and not self.videos:
                raise errors[0]
            if self._subtitles and isinstance(source := collection.sources[0], ExtractedSource):
                videos = [(name, source.original(name)) for name in source.names]
                errors += self._update_subtitles(videos, report, thorough)
        return errors

    def _update_subtitles(
        self, videos: Sequence[tuple[str, Path]], report: Report, thorough: bool
    ) -> list[InputError]:
        if not (tracks := tracks_beside(videos)) and not self._has_speech:
            return []
        try:
            recipe = dataclasses.replace(self._speech.grounder.recipe, step=DEFAULT_STEP)
            files, owners = {str(f): f for _, f in tracks}, {str(f): name for name, f in tracks}
            source = ExtractedSource(self._root(), files, recipe.streams[0].extraction(recipe.step))
            collection = Collection([source], recipe)
            return self._speech.update(collection, report, thorough, owners.__getitem__)
        except InputError as error:  # such as an encoder that cannot be downloaded
            logger.warning("Subtitles are not searched: %s", error)
            self._subtitles = None
            return [error]

    def _root(self) -> Path:
        """The folder that subtitle tracks are named within."""
        return self.folder if self.folder.is_dir() else self.folder.parent

    @property
    def videos(self) -> Mapping[str, Video]:
        """Those that have been indexed so far, by name."""
        return self._videos_of(self._pictures.ranker().snapshot)

    def _list(self, snapshot: Snapshot) -> dict[str, Video]:
        return {
            item.name: Video(self.folder / os.fsdecode(item.file), each.duration or each.extent)
            for item, each in zip(snapshot.items, snapshot.segments, strict=True)
        }

    def _named(self, videos: Mapping[str, Video], wanted: Iterable[str]) -> list[str]:
        """The names of the videos with those ids, which may be spelled as in annotations."""
        wanted = [wanted] if isinstance(wanted, str) else list(wanted)
        ids = VideoIds.of_files({name: video.path for name, video in videos.items()})
        if unknown := [video for video in wanted if ids.find(video) is None]:
            raise InputError(
                f"The index of {self.folder} has no video named {unknown[0]!r}."
                + ids.advice(unknown)
            )
        return [ids.find(video) or "" for video in wanted]

    def remove_index(self) -> None:
        """For a folder that is going away. An index that is being updated stays."""
        for model in (_model_name(self.grounder), "subtitles"):
            remove_if_unused(INDEXES.folder / self._index_name(model))

    def answer(self, video: str, sentence: str) -> Answer:
        """What `Grounder.answer` gives for one whole video of the library."""
        snapshot = self._pictures.ranker().snapshot
        videos = self._videos_of(snapshot)
        rows = snapshot.video([*videos].index(self._named(videos, video)[0]))
        return self.grounder.answer(self.grounder.encode_rows(rows), [sentence])[0]

    def search(
        self,
        sentences: Sequence[str] | Sequence[Query],
        top: int = 10,
        videos: Iterable[str] | None = None,
        *,
        exhaustive: bool = False,
    ) -> list[list[Result]]:
        """For each sentence its best moments, or none, in the index as it stands.

        The sentences may be given as `grounder.queries` returns them. `videos` limits the search to
        those names. `exhaustive` grounds every passage.
        """
        ranker = self._pictures.ranker()
        indexed = self._videos_of(ranker.snapshot)
        names = set(indexed if videos is None else self._named(indexed, videos))
        queries = [each for each in sentences if isinstance(each, Query)]
        queries = queries or self.grounder.queries(cast(Sequence[str], sentences))
        results = [
            [
                Result(found.video, indexed[found.video].path, *found[1:])
                for found in ranker.search(query, top, names, exhaustive=exhaustive)
            ]
            for query in queries
        ]
        if self._subtitles and self._has_speech:
            said = self._search_subtitles(indexed, [query.text for query in queries], top, names)
            results = [distinct(a + b, top) for a, b in zip(results, said, strict=True)]
        return results

    def _search_subtitles(
        self, videos: Mapping[str, Video], sentences: Sequence[str], top: int, names: set[str]
    ) -> list[list[Result]]:
        ranker = self._speech.ranker()
        tracks = {item.name: item.file for item in reversed(ranker.snapshot.items)}

        def result(found: Found) -> Result:
            video, cues = videos[found.video], []
            with contextlib.suppress(InputError, OSError):  # it may be gone since it was indexed
                cues = read_track(self._root() / os.fsdecode(tracks[found.video]))
            said = [c.text for c in cues if found.start < (c.start + c.end) / 2 < found.end]
            end, text = min(found.end, video.duration), " ".join(dict.fromkeys(said))
            return Result(found.video, video.path, found.start, end, found.score, text)

        found = (ranker.search(query, top, names) for query in ranker.grounder.queries(sentences))
        return [[r for each in own if (r := result(each)).start < r.end] for own in found]
