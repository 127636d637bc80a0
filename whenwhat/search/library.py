"""A folder of videos that is indexed once and searched many times."""

import contextlib
import functools
import logging
import math
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from hlgt_jax.serving import grounder as one_video
from hlgt_jax.serving.events import FAIR, Limits, strength
from hlgt_jax.serving.grounder import EncodedVideo, Query
from hlgt_jax.serving.untrained import names_backbone
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.config import as_paths
from input_pipeline.features.collection import (
    DEFAULT_BACKBONE,
    VideoRows,
    open_collection,
    video_file,
)
from input_pipeline.features.progress import Report, progress_bar
from input_pipeline.features.recipe import Extraction, unit_rows
from input_pipeline.text.subtitles import Cue, terms
from input_pipeline.video.ids import VideoIds
from whenwhat.search.examples import checked_time, example_row
from whenwhat.search.index import Snapshot
from whenwhat.search.ranking import (
    Found,
    Ranker,
    Request,
    Searcher,
    distinct,
    find_in_rows,
    keys_of,
    model_name,
)
from whenwhat.search.speech import Said, Speech, Video
from whenwhat_core.backbones.families import has_image_tower
from whenwhat_core.backbones.hub import FAST, fast
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import INDEXES, remove_if_unused
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path, real, same_file

logger = logging.getLogger(__name__)

SUBTITLE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# New videos get a quick first pass if they last so many seconds, which is about a minute's wait.
LARGE_SECONDS, LARGE_SECONDS_ON_CPU = 7200, 600
# A moment that a copy of a video repeats competes for a place with this share of its score.
_COPY_WEIGHT = 0.5
# English words that a match between a sentence and a frame cannot honour.
_NEGATION = re.compile(r"\b(not|no|without|never|nobody|except|\w+n['\u2019]t)\b", re.IGNORECASE)
_ORDER = re.compile(r"\b(then|before|after|afterwards|until|followed by)\b", re.IGNORECASE)
_SOUND = re.compile(
    r'"|\b(says?|said|saying|talks? about|talking about|mentions?|asks?|music|sounds?|noise)\b',
    re.IGNORECASE,
)


class Result(NamedTuple):
    video: str  # its name within the library
    path: Path
    start: float  # seconds
    end: float
    score: float  # from 0 to 1
    subtitle: str = ""  # what the subtitles say there, if it was they that matched
    peak: float = 0.0  # the time of its best frame
    labelled: bool = False  # whether it is one of the user's labels
    rough: bool = False  # whether it comes from the quick first pass, so that its edges may be off

    @property
    def strength(self) -> str:
        """Strong, fair or weak."""
        return strength(self.score)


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
        return [
            [Found(*hit[:4]) for hit in ranker.search(Request(query, limits=Limits(most=top)))]
            for query in queries
        ]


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
        speech: bool | str | None = None,
        durations: Mapping[str, float] | None = None,
        exclude: Sequence[str] = (),
    ) -> None:
        """`run` is a run or a backbone, by default SigLIP. `subtitles` is a sentence encoder.

        With `speech`, which may name a Whisper model, videos without subtitles are transcribed.
        The folder's index remembers that choice, and None leaves it as it is.

        `durations` are in seconds, by video, for features whose run has no step. `exclude` has
        globs of the files and subfolders to pass over.
        """
        if speech and not subtitles:
            raise InputError("Speech is searched as subtitles are, so those cannot be left out.")
        whole = as_path(folder)
        self._paths = [whole] if whole.exists() else as_paths(str(folder)) or [whole]
        for path in self._paths:
            if not path.exists():
                raise InputError(f"{path} does not exist.")
        self.folder, self._durations = self._paths[0], durations
        self._exclude = [exclude] if isinstance(exclude, str) else exclude
        self.grounder = run if isinstance(run, Grounder) else _load(run, self.folder)
        self._pictures = Searcher(self.grounder, self._index_name(model_name(self.grounder)))
        self._speech = (
            Speech(subtitles, self._index_name("subtitles"), speech) if subtitles else None
        )
        self._videos_of = functools.lru_cache(1)(self._list)

    def _index_name(self, model: str) -> str:
        return digest([os.fsencode(str(real(path))) for path in self._paths], model)

    def update(
        self,
        progress: Report | None = None,
        *,
        thorough: bool = True,
        quick: bool | Literal["if large"] = False,
    ) -> list[InputError]:
        """Follows the files that were added, changed, moved or deleted.

        Returns the errors of those that cannot be read, which are logged too. `progress` is called
        in place of drawing a bar, and may raise to stop. Without `thorough`, it neither waits for
        another process that is indexing the folder, nor retries files whose content has failed.

        Much new video first gets a quick pass, which can be searched while the full one goes on.
        `quick` makes that pass alone: always, or "if large" for as much video as gets it anyway.
        """
        collection = open_collection(
            self._paths,
            self.grounder.recipe,
            max_rows=self.grounder.max_rows,
            durations=self._durations,
            exclude=self._exclude,
        )
        if self._speech:
            self._speech.remember()
        with progress_bar(progress) as report:
            large = LARGE_SECONDS_ON_CPU if on_cpu() else LARGE_SECONDS
            done = self._pictures.ranker().snapshot.done
            if rough := collection.rough(done, 0 if quick is True else large):
                errors = self._pictures.update(rough, report, thorough)
            if not (rough and quick):
                errors = self._pictures.update(collection, report, thorough)
            if errors and not self.videos:
                raise errors[0]
            if self._speech and (listing := collection.listing):
                contents = {item.name: item.version for item in collection.items if item.version}
                videos = {
                    n: v for n, v in self.videos.items() if n in contents and video_file(v.path)
                }
                listed = [*listing.tracks.values()] if self.folder.is_dir() else None
                errors += (
                    self._speech.update(videos, contents, listed, report, thorough)
                    if videos
                    else []
                )
        return errors

    @property
    def speech_model(self) -> str | None:
        """The model that transcribes the videos that have no subtitles, if any does."""
        return self._speech.model or None if self._speech else None

    @property
    def videos(self) -> Mapping[str, Video]:
        """Those that have been indexed so far, by name."""
        return self._videos_of(self._pictures.ranker().snapshot)

    @property
    def rough_videos(self) -> set[str]:
        """The names of those that have had only the quick pass."""
        snapshot = self._pictures.ranker().snapshot
        return {item.name for item in snapshot.items if item.version in snapshot.rough}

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

    def spoken(self) -> set[str]:
        """The names of the videos that have subtitles or a transcript."""
        return self._speech.videos() if self._speech else set()

    def transcript(self, video: str) -> list[Cue]:
        """What is said in a video, by its subtitles or its transcript. Empty if it has neither."""
        (name,) = self._named(videos := self.videos, video)
        return self._speech.transcript(name, videos[name].duration) if self._speech else []

    def remove_index(self) -> None:
        """For a folder that is going away. An index that is being updated stays."""
        for model in (model_name(self.grounder), "subtitles"):
            remove_if_unused(INDEXES.folder / self._index_name(model))

    def example(self, source: str | Path, seconds: float | None = None) -> np.ndarray:
        """What `search` takes as `like`: a picture file, or a video at a time or at its middle."""
        snapshot, path = self._pictures.ranker().snapshot, as_path(source)
        if not path.is_file():
            raise InputError(f"{path} is not a file.")
        for number, video in enumerate(self._videos_of(snapshot).values()):
            is_whole = snapshot.items[number].version not in snapshot.rough
            if is_whole and video.path.name == path.name and same_file(path, video.path):
                rows = snapshot.video(number)
                time = checked_time(path, seconds, video.duration)
                row = rows.rows[min(int(time / rows.extent * len(rows.rows)), len(rows.rows) - 1)]
                return unit_rows(row.astype(np.float32))
        return example_row(path, seconds, self.grounder.recipe)

    def row_scores(
        self, video: str, sentence: str, *, like: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each row of a video in seconds, and the score of its picture there."""
        snapshot = self._pictures.ranker().snapshot
        videos = self._videos_of(snapshot)
        rows = snapshot.video([*videos].index(self._named(videos, video)[0]))
        (query,) = self._queries([sentence], like)
        _, scores = find_in_rows(self.grounder, rows, Request(query, like, Limits(most=0)))
        return (np.arange(len(scores)) + 0.5) * rows.extent / len(scores), scores

    def _queries(
        self, sentences: Sequence[str] | Sequence[Query], like: np.ndarray | None
    ) -> list[Query | None]:
        if isinstance(sentences, str) or not sentences:
            raise InputError("Give a list of at least one sentence.")
        texts = [s for s in sentences if isinstance(s, str) and (like is None or s.strip())]
        made = dict(zip(texts, self.grounder.queries(texts) if texts else (), strict=True))
        return [each if isinstance(each, Query) else made.get(each) for each in sentences]

    def search(
        self,
        sentences: Sequence[str] | Sequence[Query],
        top: int = 10,
        videos: Iterable[str] | None = None,
        *,
        like: np.ndarray | None = None,
        labels: Sequence[Sentence] = (),
        min_score: float = 0.0,
        max_length: float | None = None,
        exhaustive: bool = False,
    ) -> list[list[Result]]:
        """For each sentence its nearest moments, best first, in the index as it stands.

        The sentences may be given as `grounder.queries` returns them. `videos` limits the search to
        those names. With an `example` as `like`, the moments also look like that, and a sentence
        may be empty. A moment among the `labels` comes first for its own sentence, and the labels
        teach an untrained model where to cut. No other moment is longer than `max_length` seconds.
        `exhaustive` grounds every passage.
        """
        named = _with_names(labels, self.videos)
        ranker, limits = (
            self._pictures.ranker(named),
            Limits(min_score, top, max_length or math.inf),
        )
        indexed = self._videos_of(ranker.snapshot)
        chosen = (
            indexed if videos is None else {n: indexed[n] for n in self._named(indexed, videos)}
        )
        contents = {item.name: item.version for item in ranker.snapshot.items}
        names = set({contents[name]: name for name in reversed([*chosen])}.values())  # no copies
        queries = self._queries(sentences, like)
        texts, results = [query.text if query else "" for query in queries], []
        speech: list[list[Said]] = [[] for _ in texts]
        if self._speech and like is None:
            speech = self._speech.search(texts, limits, indexed, chosen, named)
        for text, query, said in zip(texts, queries, speech, strict=True):
            found = _labelled(text, named, indexed, chosen)
            for hit in ranker.search(Request(query, like, limits, exhaustive), names):
                path, rough = chosen[hit.video].path, hit.version in ranker.snapshot.rough
                found.append(Result(hit.video, path, *hit[1:4], peak=hit.peak, rough=rough))
            found += [Result(each.video, chosen[each.video].path, *each[1:]) for each in said]
            results.append(_best(found, contents, top))
        return results

    def notes(self, sentence: str, results: Sequence[Result]) -> list[str]:
        """What a person who typed the sentence, and got those results, should know of them."""
        notes = []
        if word := _NEGATION.search(sentence):
            notes.append(f'"{word[0]}" is not understood, so results may show what you ruled out.')
        if word := _ORDER.search(sentence):
            notes.append(f'"{word[0]}" is not understood. Search for each event by itself.')
        may_be_said = _SOUND.search(sentence) or all(r.score < FAIR for r in results)
        if self._speech and not self.speech_model and may_be_said:
            spoken = self.spoken()
            if silent := sum(
                n not in spoken and bool(video_file(v.path)) for n, v in self.videos.items()
            ):
                notes.append(
                    f"The sound was not searched. Subtitles are, but {silent:,} of the "
                    f"{len(self.videos):,} videos have none. --speech transcribes them."
                )
        return notes


def _with_names(labels: Sequence[Sentence], videos: Mapping[str, Video]) -> list[Sentence]:
    """With each video called as the library calls it, if it has that video."""
    if not labels:
        return []
    ids = VideoIds.of_files({name: video.path for name, video in videos.items()})
    return [msgspec.structs.replace(x, video=ids.find(x.video) or x.video) for x in labels]


def _labelled(
    text: str, labels: Sequence[Sentence], videos: Mapping[str, Video], chosen: Container[str]
) -> list[Result]:
    """The labels whose sentence has the same words, whatever their case and punctuation."""
    words, results = terms(text), []
    for label in (label for label in labels if words and terms(label.text) == words):
        if (name := label.video) not in videos:
            logger.warning("A label is of %s, which the library does not have.", label.video)
        elif name in chosen:
            for start, end in label.spans:
                if start < (end := min(end, videos[name].duration)):
                    path, peak = videos[name].path, round((start + end) / 2, 3)
                    results.append(Result(name, path, start, end, 1.0, "", peak, labelled=True))
    return [*dict.fromkeys(results)]


def _best(found: Sequence[Result], contents: Mapping[str, str], top: int) -> list[Result]:
    """The labels, and then the distinct moments with the highest scores.

    Copies of a video are searched only if each has tracks of its own. What such a copy repeats
    takes no place from another video's match.
    """
    labels = [each for each in found if each.labelled]
    results = labels + [each for each in distinct(found, len(found)) if not each.labelled]
    worth, given = [], set()
    for result in results:
        moment = contents[result.video], result.start, result.end
        worth.append(result.score * (_COPY_WEIGHT if moment in given else 1))
        given.add(moment)
    return [results[n] for n in sorted(np.argsort(np.negative(worth), kind="stable")[:top])]
