"""Finding a video's subtitle tracks: those in files beside it, and those inside its container."""

import contextlib
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from input_pipeline.text.subtitles import Cue, decoded_cues, is_speech, is_telemetry, webvtt
from input_pipeline.video.finding import (
    SUBTITLE_SUFFIXES,
    Listing,
    find_videos,
    list_folder,
    name_files,
)
from input_pipeline.video.ids import VIDEO_SUFFIXES
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import TRACKS, Lease, record_use
from whenwhat_core.io.files import replace_file

_SUBFOLDERS = ("subs", "sub", "subtitles", "subtitle", "captions")
_SOUND_SUFFIXES = (".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav")
# After a video's name, a track's may go on with a dot and anything, as in `.en.forced`. After
# another mark it must name a language, as in `_en`, `-pt-BR` or ` (English)`, and not `_2`.
_LANGUAGE = re.compile(
    r"[ _-]+[(\[]?(en|eng|es|spa|fr|fre|fra|de|ger|deu|it|ita|pt|por|nl|ru|rus|ja|jpn|ko|kor|zh|chi"
    r"|ar|hi|th|sv|pl|tr|english|spanish|french|german|italian|portuguese|subs?|subtitles|captions"
    r"|transcript)([_-][a-z]{2})?[)\]]?(\..*)?$"
)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Folder:
    """The recordings in one folder, by the names that their tracks may start with."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files, self._by_name = files, defaultdict[str, list[str]](list)
        for file in files:
            for name in {file, posixpath.splitext(file)[0]}:
                self._by_name[_folded(name)].append(file)

    def owners(self, stem: str) -> list[str]:
        """Those whose name is the longest start of a track's name."""
        name = _folded(stem)
        ends = [len(name), *(n for n, mark in enumerate(name) if mark == ".")]
        ends += [language.start() for language in [_LANGUAGE.search(name)] if language]
        for end in sorted(ends, reverse=True):
            if files := self._by_name.get(name[:end]):
                return [f for f in files if stem.startswith(posixpath.splitext(f)[0])] or files
        return []


def _names(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):  # it is a file, or the library's listing has named it
        return sorted(name for name in os.listdir(folder) if name[:2] != "._")  # noqa: PTH208
    return []


def _is_track(name: str) -> bool:
    return name.lower().endswith(SUBTITLE_SUFFIXES)


def _tracks_in(folder: Path, videos: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Each track with the file name of a recording that it belongs to."""
    names = _names(folder)
    if not any(_is_track(name) or name.lower() in _SUBFOLDERS for name in names):
        return
    # A track of a recording that is not searched must not go to one with a shorter name.
    suffixes = (*VIDEO_SUFFIXES, *_SOUND_SUFFIXES)
    recordings = _Folder([n for n in names if n in videos or n.lower().endswith(suffixes)])
    for name in filter(_is_track, names):
        yield from ((f, folder / name) for f in recordings.owners(posixpath.splitext(name)[0]))
    for subfolder in (folder / name for name in names if name.lower() in _SUBFOLDERS):
        for name in _names(subfolder):
            if _is_track(name):  # Subs/film.en.srt or, beside one film, Subs/2_English.srt
                only = recordings.files if len(recordings.files) == 1 else []
                is_language = _LANGUAGE.match("_" + _folded(name).lstrip("0123456789_"))
                owners = recordings.owners(posixpath.splitext(name)[0])
                yield from ((f, subfolder / name) for f in owners or (only if is_language else []))
            else:  # Subs/episode/2_English.srt
                for track in filter(_is_track, _names(subfolder / name)):
                    yield from ((f, subfolder / name / track) for f in recordings.owners(name))


def tracks_beside(videos: Mapping[str, Path]) -> list[tuple[str, Path]]:
    """The track files of the videos, each with its video's name."""
    folders = defaultdict[str, dict[str, str]](dict)
    for name, video in videos.items():
        folder, file = os.path.split(video)
        folders[folder][file] = name
    return [
        (names[file], track)
        for folder, names in folders.items()
        for file, track in _tracks_in(Path(folder), names)
        if file in names
    ]


def find_tracks(path: Path, listing: Listing | None = None) -> dict[str, Path]:
    """A file, or the tracks of speech under a folder. They are named as videos are."""
    if not path.is_dir():
        return find_videos(path)
    tracks = (listing or list_folder(path)).tracks
    if not (tracks := {name: file for name, file in tracks.items() if is_speech(file)}):
        raise InputError(f"{path} holds no subtitle tracks, which a sentence encoder reads.")
    return name_files(tracks)


def tracks_inside(video: Path, content: str) -> list[Path]:
    """The text tracks in a video's container, which are copied once into the cache.

    `content` is the id of the video's content.
    """
    folder = TRACKS.folder / content
    if not (folder / "complete").exists():
        with Lease(folder):
            for stream, cues in _read_streams(video).items():
                if not is_telemetry(cues):
                    replace_file(folder / f"{stream}.vtt", "".join(webvtt(cues)).encode())
            (folder / "complete").touch()
            record_use([folder])
    return sorted(folder.glob("*.vtt"))


def _read_streams(video: Path) -> dict[int, list[Cue]]:
    import av

    from input_pipeline.video.containers import video_stream

    cues = defaultdict[int, list[Cue]](list)
    with video_stream(video) as pictures:
        container = pictures.container
        start = (container.start_time or 0) / av.time_base  # where a player's clock starts
        streams = [
            s
            for s in container.streams.subtitles
            if s.codec_context and s.codec_context.codec.text_sub
        ]
        for stream, cue in decoded_cues(container.demux(streams)) if streams else ():
            if cue.text:
                cues[stream].append(Cue(cue.start - start, cue.end - start, cue.text))
    return cues
