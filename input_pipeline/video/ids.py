"""Matching the ways in which annotations and files spell a video's id."""

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath, PureWindowsPath
from typing import NamedTuple, Self

# The usual endings. A file with another one is still a video if FFmpeg reads it as one.
VIDEO_SUFFIXES = frozenset({
    ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2t", ".m2ts",
    ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".rm",
    ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
_YOUTUBE_ID = re.compile(r"[\w-]{11}", re.ASCII)
# Kinetics names a clip by its YouTube id and the seconds at which it starts and ends.
_KINETICS_CLIP = re.compile(r"(.+)(_(0\d{5})_(0\d{5}))", re.ASCII)
_KINETICS_SECONDS = 10


class _Spelling(NamedTuple):
    """The parts of `folder/v_core_000010_000020.mp4`. All but the core may be left out."""

    folder: str
    prefix: str
    core: str
    clip: str
    ending: str

    @property
    def is_absolute(self) -> bool:
        return bool(PureWindowsPath(self.folder).root)  # which is also true of POSIX paths

    def lies_in(self, folder: str) -> bool:
        """Whether that is its folder or, for an absolute path, the last part of its folder."""
        is_tail = self.is_absolute and (not folder or self.folder.endswith(f"/{folder}"))
        return self.folder == folder or is_tail

    def agrees(self, other: "_Spelling") -> bool:
        """Whether they state no different folders, clips or endings."""
        parts = [(self.clip, other.clip), (self.ending, other.ending)]
        if not (self.lies_in(other.folder) or other.lies_in(self.folder)):
            parts.append((self.folder, other.folder))
        return all(ours == theirs or not (ours and theirs) for ours, theirs in parts)

    def fits(self, name: "_Spelling") -> bool:
        """Whether this id can stand for a file of that name."""
        # Only Kinetics' files leave out their clip's times. Another would be the whole video.
        is_part = self.clip and not name.clip and not _YOUTUBE_ID.fullmatch(self.core)
        return self.agrees(name) and (not self.folder or self.lies_in(name.folder)) and not is_part


def _normalized(video: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", video).replace("\\", "/"))


@functools.lru_cache(maxsize=2**16)
def _parse(video: str) -> _Spelling:
    folder, name = posixpath.split(_normalized(video))
    stem, ending = posixpath.splitext(name)
    if ending.lower() not in VIDEO_SUFFIXES:
        stem, ending = name, ""
    clip, match = "", _KINETICS_CLIP.fullmatch(stem)
    if match and 0 < int(match[4]) - int(match[3]) <= _KINETICS_SECONDS:
        stem, clip = match[1], match[2]
    prefix = "v_" if stem.startswith("v_") else ""
    # A YouTube id may itself start with `v_`, so ActivityNet's prefix can come on top of that.
    core = re.sub("^(v_)+", "", stem)
    return _Spelling(folder, prefix * ((len(stem) - len(core)) // 2), core, clip, ending.lower())


def may_be_same(first: str, second: str) -> bool:
    """Whether they can be one video: they differ only in parts that one of them leaves out."""
    ours, theirs = _parse(first), _parse(second)
    return ours.core == theirs.core and ours.agrees(theirs)


def unify(videos: Iterable[str]) -> dict[str, str]:
    """Maps each id to one spelling of its video, where there are no files to go by.

    Ids are merged if they differ in the form of the path, or in an ending that only one states.
    """
    groups = defaultdict[_Spelling, list[str]](list)
    for video in sorted(set(videos)):
        groups[_parse(video)._replace(ending="")].append(video)
    unified = {}
    for group in groups.values():
        one_video = len({_parse(video).ending for video in group} - {""}) <= 1
        first: dict[str, str] = {}
        for video in group:
            unified[video] = first.setdefault("" if one_video else _parse(video).ending, video)
    return unified


def with_ending(name: str, file: PurePath) -> str:
    """A video's whole path within its folder, which stays clear when other files are added."""
    return name if _normalized(name).endswith(_normalized(file.name)) else name + file.suffix


class VideoIds:
    """Finds the name that an id stands for, and never picks one of several that fit."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: name for name in names}
        self._files: dict[str, str] = {}  # name -> the file's path, where that is known

    @classmethod
    def of_files(cls, videos: Mapping[str, PurePath]) -> Self:
        """For the result of `find_videos`, whose names mostly leave out the files' endings."""
        ids = cls(videos)
        for name, file in videos.items():
            ids._files[name] = with_ending(name, file)
            ids._exact.setdefault(ids._files[name], name)
        return ids

    @functools.cached_property
    def _by_core(self) -> dict[str, list[tuple[_Spelling, str]]]:
        by_core = defaultdict(list)
        for name in set(self._exact.values()):
            file = _parse(self._files.get(name, name))
            # A file with an unusual ending has one core with that ending, and one without.
            for spelling in {file} if file.ending else {file, _parse(name)}:
                by_core[spelling.core].append((spelling, name))
        return by_core

    def candidates(self, video: str) -> list[str]:
        """The names that fit best: one if the id is clear, several if it is ambiguous."""
        if video in self._exact:
            return [self._exact[video]]
        wanted = _parse(video)
        by_distance = defaultdict[tuple[int, ...], list[str]](list)
        for spelling, name in self._by_core.get(wanted.core, ()):
            if wanted.fits(spelling):
                distance = (
                    (wanted.prefix, wanted.clip) != (spelling.prefix, spelling.clip),
                    wanted.folder != spelling.folder,
                    -len(spelling.folder) if wanted.is_absolute else 0,
                    wanted.ending != spelling.ending,
                )
                by_distance[distance].append(name)
        return sorted(by_distance[min(by_distance)]) if by_distance else []

    def find(self, video: str) -> str | None:
        names = self.candidates(video)
        return names[0] if len(names) == 1 else None

    def resolve(self, videos: Iterable[str]) -> dict[str, str]:
        """Maps each id that fits one name to that name. Spellings of one video get the same name.

        Ids that contradict each other, as `a.mp4` and `a.avi` do, cannot both be the name `a`.
        Both are left out, like those that fit no name or several.
        """
        spellings = defaultdict[str, list[str]](list)
        for video in dict.fromkeys(videos):
            if (name := self.find(video)) is not None:
                spellings[name].append(video)
        return {
            video: name
            for name, group in spellings.items()
            for video in group
            if video == name or all(_parse(video).agrees(_parse(other)) for other in group)
        }

    def advice(self, unresolved: Iterable[str]) -> str:
        """For a message: a sentence on the first id that is ambiguous, if there is one."""
        for video in unresolved:
            if len(names := self.candidates(video)) > 1:
                return f" {video} could be {names[0]} or {names[1]}: write which one."
            if names:
                return f" {video} and another video's id both fit {names[0]}."
        return ""
