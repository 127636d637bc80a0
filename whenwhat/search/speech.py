"""Searching what is said in a library: by its meaning, and by its exact words.

The meaning is searched as pictures are, with a sentence encoder for a backbone. The words are
looked up in a full-text index, which lies beside that encoder's rows. A transcript is one more
track, for a video that has no other.
"""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import logging
import sqlite3
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import filelock
import msgspec
import regex

from hlgt_jax.serving.events import FAIR, Event, Limits
from hlgt_jax.serving.grounder import Grounder
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.collection import DEFAULT_STEP, Collection
from input_pipeline.features.extracted import ExtractedSource, content_ids
from input_pipeline.features.progress import Report
from input_pipeline.text.subtitles import Cue, is_speech, read_track, terms
from input_pipeline.text.tracks import tracks_beside, tracks_inside
from whenwhat.search.ranking import Hit, Request, Searcher
from whenwhat_core.backbones.hub import SPEECH_MODEL, canonical
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.cache import INDEXES, Lease, record_use
from whenwhat_core.io.catalogue import transaction
from whenwhat_core.io.files import replace_file

if TYPE_CHECKING:
    from input_pipeline.speech.transcripts import Transcriber

logger = logging.getLogger(__name__)

# Exact words are at least fair. Said only once in the library they are strong, and each time that
# they are said again takes from that. A name among other words stays fair.
_QUOTED, _NEARLY_QUOTED, _NAMED, _COUNTED = 0.9, 0.7, 0.45, 50
_HOUR = 3600


def _create_tables(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE owners (video TEXT, version TEXT, UNIQUE (version, video))")
    database.execute("CREATE TABLE tracks (version TEXT UNIQUE, cues BLOB, offsets BLOB)")
    # A row has all terms of the track with the same rowid, with spaces between them.
    database.execute("CREATE VIRTUAL TABLE terms USING fts5(text, tokenize = 'ascii')")


class Video(NamedTuple):
    path: Path
    duration: float  # seconds


class Said(NamedTuple):
    video: str
    start: float
    end: float
    score: float
    text: str
    peak: float


def _timecode_offset(cues: Sequence[Cue], duration: float) -> float:
    """Editors count time from 01:00:00 or 10:00:00. Such a track starts after its video's end."""
    return cues[0].start // _HOUR * _HOUR if cues[0].start >= duration else 0.0


def _names_in(sentence: str) -> list[str]:
    """The words that are capitalised, but not for starting a sentence."""
    return regex.findall(r"(?<=[\p{L}\p{N},;]\s+|\b(?:Mr|Mrs|Ms|Dr)\.\s+)\p{Lu}\w{2,}", sentence)


def _most_of(sentence: str) -> list[str]:
    """Each run of two thirds of its words, and at least four, as one may be misheard."""
    words = sentence.split()
    size = max(-(-2 * len(words) // 3), 4)
    return [" ".join(words[first : first + size]) for first in range(len(words) - size + 1)]


class Speech:
    def __init__(self, encoder: str, index_name: str, transcribe: bool | str | None) -> None:
        """`transcribe` is a speech model, or whether to use one. None is what was chosen last."""
        self._encoder, self._name = encoder, index_name
        self._file = INDEXES.folder / index_name / "words.sqlite"
        self._has_encoder = True
        self._choice = self._file.with_name("speech model.txt")
        self._is_chosen = transcribe is not None
        model = self._choice.read_text("utf-8") if self._choice.exists() else ""
        if isinstance(transcribe, str):
            model = canonical(transcribe)
        self.model = (model or SPEECH_MODEL) if transcribe else "" if self._is_chosen else model
        if transcribe:
            _ = self._transcriber  # a wrong name fails before any indexing

    @functools.cached_property
    def _transcriber(self) -> "Transcriber":
        from input_pipeline.speech.transcripts import Transcriber  # which imports PyAV and SciPy

        return Transcriber(self.model)

    @functools.cached_property
    def _meaning(self) -> Searcher:
        return Searcher(Grounder.load(self._encoder), self._name)

    def _words(self, *, write: bool) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return transaction(self._file, (_create_tables,), write=write)

    def update(
        self,
        videos: Mapping[str, Video],
        contents: Mapping[str, str],
        listed: Sequence[Path] | None,
        report: Report,
        thorough: bool,
    ) -> list[InputError]:
        """Follows the tracks of the videos, which come with the ids of their `contents`.

        `listed` has the track files that the library holds, or is None if it is one video.
        """
        tracks = _find_tracks(videos, contents, listed)
        if not (tracks or self.model or self._file.exists()):
            return []
        errors: list[InputError] = []
        with Lease(self._file.parent):
            owned = self._add_tracks(tracks, videos)
            subtitled = {video for video, _, _ in owned}
            others = {name: each.path for name, each in videos.items() if name not in subtitled}
            for video, outcome in self._transcripts(others, report, thorough):
                if isinstance(outcome, InputError):
                    errors.append(outcome)
                elif outcome:
                    owned += self._add_tracks([(video, outcome)], videos)
            self._keep_only({(video, version) for video, _, version in owned})
            record_use([self._file.parent])
        tracks = [(video, file) for video, file, _ in owned]
        return errors + (self._update_meaning(tracks, report, thorough) if tracks else [])

    def remember(self) -> None:
        """Records the choice of speech model, for the next time that the library is opened."""
        if self._is_chosen and self.model:
            replace_file(self._choice, self.model.encode())
        elif self._is_chosen:
            self._choice.unlink(missing_ok=True)

    def _transcripts(
        self, videos: Mapping[str, Path], report: Report, thorough: bool
    ) -> Iterator[tuple[str, Path | InputError | None]]:
        """Only a `thorough` update waits for another process that is transcribing the library."""
        if not (self.model and videos):
            return
        with contextlib.ExitStack() as stack:
            lock = filelock.FileLock(self._file.with_name("transcribing"))
            try:
                stack.enter_context(lock.acquire(blocking=thorough))
            except filelock.Timeout:
                logger.warning("Another process is transcribing these videos.")
            try:
                yield from self._transcriber.transcripts(videos, report, make=lock.is_locked)
            except InputError as error:  # such as a model that cannot be downloaded
                logger.warning("Nothing is transcribed: %s", error)
                yield "", error

    def _update_meaning(
        self, tracks: Sequence[tuple[str, Path]], report: Report, thorough: bool
    ) -> list[InputError]:
        try:
            recipe = dataclasses.replace(self._meaning.grounder.recipe, step=DEFAULT_STEP)
            files = {str(number): file for number, (_, file) in enumerate(tracks)}
            source = ExtractedSource(Path(), files, recipe.streams[0].extraction(recipe.step))
            self._has_encoder = True
            return self._meaning.update(
                Collection([source], recipe), report, thorough, lambda n: tracks[int(n)][0]
            )
        except InputError as error:  # such as an encoder that cannot be downloaded
            logger.warning("Subtitles are searched only by their exact words: %s", error)
            self._has_encoder = False
            return [error]

    def _add_tracks(
        self, tracks: Sequence[tuple[str, Path]], videos: Mapping[str, Video]
    ) -> list[tuple[str, Path, str]]:
        """Returns those that hold speech, with their versions. Unreadable ones are named."""
        versions, usable = content_ids([file for _, file in tracks]), []
        with self._words(write=False) as database:
            query = "SELECT version, video FROM tracks LEFT JOIN owners USING (version)"
            before = {
                row
                for version in versions.values()
                if isinstance(version, str)
                for row in database.execute(f"{query} WHERE version = ?", [version])
            }
        known = {version for version, _ in before}
        for video, file in tracks:
            try:
                if isinstance(version := versions[file], InputError):
                    raise version
                if version not in known and is_speech(file):
                    self._add(version, cues := read_track(file))
                    known.add(version)
                    if offset := _timecode_offset(cues, videos[video].duration):
                        logger.warning(
                            "%s starts after its video ends, so %d:00:00 is taken for the video's "
                            "start.",
                            *(file, offset // _HOUR),
                        )
            except (InputError, OSError) as error:
                logger.warning("Not searched: %s", error)
                continue
            usable += [(video, file, version)] if version in known else []
        if new := [(v, version) for v, _, version in usable if (version, v) not in before]:
            with self._words(write=True) as database:
                database.executemany("INSERT OR IGNORE INTO owners VALUES (?, ?)", new)
        return usable

    def _keep_only(self, owners: set[tuple[str, str]]) -> None:
        with self._words(write=False) as database:
            rows = database.execute("SELECT rowid, video, version FROM owners").fetchall()
        if gone := [row[:1] for row in rows if row[1:] not in owners]:
            with self._words(write=True) as database:
                database.executemany("DELETE FROM owners WHERE rowid = ?", gone)
                unused = "FROM tracks WHERE version NOT IN (SELECT version FROM owners)"
                database.execute(f"DELETE FROM terms WHERE rowid IN (SELECT rowid {unused})")
                database.execute(f"DELETE {unused}")

    def _add(self, version: str, cues: Sequence[Cue]) -> None:
        texts = ["".join(f" {term}" for term in terms(cue.text)) for cue in cues]
        offsets = [*itertools.accumulate(map(len, texts))]  # of each cue's end among the terms
        row = version, msgspec.json.encode(cues), msgspec.json.encode(offsets)
        with self._words(write=True) as database:
            added = database.execute("INSERT OR IGNORE INTO tracks VALUES (?, ?, ?)", row)
            if added.rowcount:
                insert = "INSERT INTO terms (rowid, text) VALUES (?, ?)"
                database.execute(insert, (added.lastrowid, "".join(texts) + " "))

    def videos(self) -> set[str]:
        """The names of those that have speech."""
        if not self._file.exists():
            return set()
        with self._words(write=False) as database:
            return {video for (video,) in database.execute("SELECT video FROM owners")}

    def transcript(self, video: str, duration: float) -> list[Cue]:
        """The cues of the video's first track, on the video's clock."""
        if not self._file.exists():
            return []
        query = "SELECT cues FROM owners JOIN tracks USING (version) WHERE video = ?"
        with self._words(write=False) as database:
            row = database.execute(f"{query} ORDER BY owners.rowid", [video]).fetchone()
        cues = msgspec.json.decode(row[0], type=list[Cue]) if row else []
        offset = _timecode_offset(cues, duration) if cues else 0.0
        moved = (Cue(start - offset, end - offset, text) for start, end, text in cues)
        return [cue for cue in moved if cue.start < duration]

    def search(
        self,
        sentences: Sequence[str],
        limits: Limits,
        videos: Mapping[str, Video],
        chosen: Container[str],
        labels: Sequence[Sentence],
    ) -> list[list[Said]]:
        """For each sentence, moments in the `chosen` of all `videos`. Some may repeat others."""
        if not self._file.exists():
            return [[] for _ in sentences]
        with self._words(write=False) as database:
            tracks = _Tracks(database, videos, chosen, limits.longest)
            found = [[*tracks.exact_matches(sentence, limits.most)] for sentence in sentences]
        if tracks.owners and self._has_encoder:
            ranker = self._meaning.ranker(labels)
            # Videos that have the same track are grounded as one.
            names = {min(owners) for owners in tracks.owners.values()}
            wider = limits._replace(most=2 * limits.most)  # moments may merge when they become cues
            for own, query in zip(found, ranker.grounder.queries(sentences), strict=True):
                hits = ranker.search(Request(query, limits=wider), names)
                with self._words(write=False) as tracks.database:
                    for hit in hits:
                        for video in tracks.owners.get(hit.version, ()):
                            own += tracks.said(video, hit.version, hit)
        return [[said for said in own if said.score >= limits.least] for own in found]


class _Tracks:
    """The full-text index, as one search sees it."""

    def __init__(
        self,
        database: sqlite3.Connection,
        videos: Mapping[str, Video],
        chosen: Container[str],
        longest: float,
    ) -> None:
        self.database, self._videos, self._longest = database, videos, longest
        self.owners = defaultdict[str, list[str]](list)  # the chosen videos, by their tracks
        self._others = defaultdict[str, list[str]](list)
        for video, version in database.execute("SELECT DISTINCT video, version FROM owners"):
            if video in videos:
                (self.owners if video in chosen else self._others)[version].append(video)
        self._cues = functools.cache(self._read_cues)

    def _read_cues(self, version: str) -> list[Cue]:
        row = self.database.execute("SELECT cues FROM tracks WHERE version = ?", [version])
        return [cue for (cues,) in row for cue in msgspec.json.decode(cues, type=list[Cue])]

    def said(self, video: str, version: str, moment: Event | Hit) -> list[Said]:
        """The whole cues that a moment of a track mostly covers, on the video's clock, if any."""
        cues, duration = self._cues(version), self._videos[video].duration

        def is_covered(cue: Cue) -> bool:
            shared = min(cue.end, moment.end) - max(cue.start, moment.start)
            return 2 * shared >= min(cue.end - cue.start, moment.end - moment.start)

        if not (own := [*filter(is_covered, cues)]):
            return []
        best = min(own, key=lambda cue: max(cue.start - moment.peak, moment.peak - cue.end))
        start, end = own[0].start, max(cue.end for cue in own)
        if end - start > self._longest:
            own, start, end = [best], best.start, min(best.end, best.start + self._longest)
        offset, text = (
            _timecode_offset(cues, duration),
            " ".join(dict.fromkeys(c.text for c in own)),
        )
        start, end = round(start - offset, 3), round(min(end - offset, duration), 3)
        peak = round(min((best.start + best.end) / 2 - offset, (best.start - offset + end) / 2), 3)
        return (
            [Said(video, start, end, moment.score, text, max(peak, start))] if start < end else []
        )

    def exact_matches(self, sentence: str, top: float) -> Iterator[Said]:
        """Where all or most of its words are said in order, and where the names in it are said.

        They are counted in the whole library, so a score is the same whichever videos are chosen.
        """
        phrases = dict.fromkeys(_names_in(sentence), _NAMED)
        phrases |= dict.fromkeys(_most_of(sentence), _NEARLY_QUOTED) | {sentence: _QUOTED}
        for phrase, once in phrases.items():
            places = self._occurrences(phrase, self.owners, _COUNTED + int(top))
            count = min(len(places + self._occurrences(phrase, self._others, _COUNTED)), _COUNTED)
            for said in places:
                yield said._replace(score=round(FAIR + (once - FAIR) / count, 6))

    def _occurrences(self, phrase: str, owners: Mapping[str, list[str]], most: int) -> list[Said]:
        """It stops at the first track that brings their number to `most`."""
        if not owners or not (words := " ".join(terms(phrase))):
            return []
        query = """
            SELECT version, offsets, text
            FROM terms JOIN tracks ON tracks.rowid = terms.rowid WHERE terms MATCH ? ORDER BY rank
        """
        places: dict[tuple[str, int], Said] = {}
        for version, offsets, text in self.database.execute(query, [f'"{words}"']):
            ends = msgspec.json.decode(offsets)
            for video in owners.get(version, ()):
                matches = regex.finditer(f" {regex.escape(words)}(?= )", text)
                for match in itertools.islice(matches, most):
                    first = self._cues(version)[bisect.bisect_right(ends, match.start())]
                    last = self._cues(version)[bisect.bisect_left(ends, match.end())]
                    for said in self.said(
                        video, version, Event(first.start, last.end, 0.0, first.start)
                    ):
                        places.setdefault((video, round(said.start)), said)
            if len(places) >= most:
                break
        return [*places.values()]


def _find_tracks(
    videos: Mapping[str, Video], contents: Mapping[str, str], listed: Sequence[Path] | None
) -> list[tuple[str, Path]]:
    """Each track's file with its video's name. A listed track that has no video is named."""
    tracks = tracks_beside({name: video.path for name, video in videos.items()})
    if listed is not None:
        allowed, owned = set(listed), {file for _, file in tracks}
        tracks = [(video, file) for video, file in tracks if file in allowed]
        if orphans := [file for file in listed if file not in owned and is_speech(file)]:
            logger.warning("Tracks with no video, which are not searched: %s.", first_few(orphans))
    for name, video in videos.items():
        try:
            tracks += [(name, file) for file in tracks_inside(video.path, contents[name])]
        except InputError as error:
            logger.warning("Its own subtitles are not searched: %s", error)
    return tracks
