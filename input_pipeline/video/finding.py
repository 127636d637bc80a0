"""Which of a folder's files are its owner's videos, and what each is called within that folder."""

import fnmatch
import functools
import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.video.ids import VIDEO_SUFFIXES, VideoIds
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.paths import local_path, name_as_text, version_of, walk

logger = logging.getLogger(__name__)

ARRAY_SUFFIXES = (".npy", ".npz")
SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# Endings of videos that other files have too: TypeScript, stills and sound.
_SHARED_SUFFIXES = (".ts", ".mts", ".gif", ".asf", ".rm")
# Files that often lie beside videos by the thousand, and that would be slow to open one by one.
_OTHER_SUFFIXES = frozenset({
    ".arw", ".bmp", ".cr2", ".cr3", ".dng", ".heic", ".jpeg", ".jpg", ".nef", ".png", ".thm",
    ".tif", ".tiff", ".aac", ".flac", ".m4a", ".mp3", ".wav", ".aae", ".csv", ".json", ".jsonl",
    ".md", ".srt", ".txt", ".vtt", ".xml", ".xmp", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pt",
})  # fmt: skip
# Folders that hold only deleted files, older states, thumbnails or rendered copies.
_NOT_THE_OWNERS = re.compile(
    r"""(^|/)(
        \.[^/]* | __MACOSX | lost\+found | LOST\.DIR | Network\ Trash\ Folder
        | \$RECYCLE\.BIN | RECYCLER | System\ Volume\ Information              # Windows
        | @eaDir | @tmp | @sharesnap | [#]recycle | [#~]snapshot               # Synology, NetApp
        | @Recycle | @Recently-Snapshot | @Transcode                           # QNAP
        | [^/]+\.photoslibrary/(?!originals/|Masters/)[^/]+ | [^/]+\.lrdata    # photo libraries
        | [^/]+\.(fcpbundle|imovielibrary)/[^/]+/(?!Original\ Media/)[^/]+     # Apple's editors
        | Adobe\ Premiere\ Pro\ Video\ Previews | CacheClip | ProxyMedia | OptimizedMedia
        | (M4ROOT|XDROOT)/SUB                                                  # Sony's proxies
    )/$""",
    re.VERBOSE | re.IGNORECASE,
)
# macOS's metadata, and what Android has deleted or is still writing.
_HIDDEN_FILES = ("._", ".trashed-", ".pending-")
_CAMERA_PROXY_SUFFIXES = (".lrv", ".lrf")
# An editor's proxy lies in a folder that says so, or has its original's name with that word added.
_PROXY_FOLDER = re.compile(r"(^|/)(proxy|proxies|proxy media)/", re.IGNORECASE)
_PROXY_WORD = re.compile(r"[ _.-]proxy$", re.IGNORECASE)


class Listing(NamedTuple):
    """A folder's files at any depth, by their paths within it."""

    videos: dict[str, Path]  # by their names, which mostly leave out the ending
    tracks: dict[str, Path]
    arrays: list[str]
    others: list[str]


def is_video(path: Path) -> bool:
    """By a usual ending, so that a broken video is reported as one, or else by its content."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES and not (suffix in _SHARED_SUFFIXES and os.path.isfile(path)):  # noqa: PTH113
        return True
    if suffix in _OTHER_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return False
    return _opens_as_video(path, version_of(path))


@functools.lru_cache(maxsize=2**17)
def _opens_as_video(path: Path, version: str) -> bool:
    """Remembered, because a run lists its folder of videos several times."""
    from input_pipeline.video.containers import opens_as_video

    return opens_as_video(path)


def walk_library(root: Path, exclude: Sequence[str] = ()) -> Iterator[tuple[str, Path, list[str]]]:
    """`walk`, without bins, snapshots and the like, or whatever one of the globs matches.

    A glob may match a file's or a folder's name, or its path within the root.
    """

    def is_excluded(path: str) -> bool:
        names = path, posixpath.basename(path)
        return any(fnmatch.fnmatch(name, glob.strip("/")) for glob in exclude for name in names)

    def skip(prefix: str) -> bool:
        return bool(_NOT_THE_OWNERS.search(prefix)) or is_excluded(prefix[:-1])

    for prefix, folder, names in walk(root, skip):
        shown = (name for name in names if not name.startswith(_HIDDEN_FILES))
        yield prefix, folder, [n for n in shown if not (exclude and is_excluded(prefix + n))]


def _editors_proxies(paths: Sequence[str]) -> list[str]:
    """Those of the videos that are marked as proxies, and whose originals are there too."""
    stems = {path: posixpath.splitext(posixpath.basename(path))[0].casefold() for path in paths}
    marked = {p for p in paths if _PROXY_FOLDER.search(p) or _PROXY_WORD.search(stems[p])}
    originals = {stem for path, stem in stems.items() if path not in marked}
    return sorted(path for path in marked if _PROXY_WORD.sub("", stems[path]) in originals)


def list_folder(folder: Path, exclude: Sequence[str] = ()) -> Listing:
    """Empty for anything but a folder on this machine."""
    videos, tracks, arrays, others = {}, {}, [], []
    is_listed = local_path(folder) and folder.is_dir()
    for prefix, parent, names in walk_library(folder, exclude) if is_listed else ():
        for name in names:
            path, suffix = name_as_text(prefix + name), posixpath.splitext(name)[1].lower()
            if suffix in SUBTITLE_SUFFIXES:
                tracks[path] = parent / name
            elif suffix in ARRAY_SUFFIXES:
                arrays.append(path)
            elif suffix in _OTHER_SUFFIXES or suffix in _CAMERA_PROXY_SUFFIXES:
                others.append(path)
            elif is_video(file := parent / name):
                videos[path] = file
            else:
                others.append(path)
    for path in _editors_proxies([*videos]):
        others.append(path)
        del videos[path]
    return Listing(name_files(videos), tracks, arrays, others)


def name_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """A name is the path within the folder, without the ending unless that tells two apart."""
    stems = {path: posixpath.splitext(path)[0] for path in files}
    # Without case, since many file systems ignore it.
    uses = Counter(name.casefold() for path in files for name in {path, stems[path]})
    named = {stems[p] if uses[stems[p].casefold()] == 1 else p: file for p, file in files.items()}
    return dict(sorted(named.items()))


def find_videos(path: Path, listing: Listing | None = None) -> dict[str, Path]:
    """A file, or the videos under a folder, by their names. Says what it leaves out."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return {name_as_text(path.stem): path}
    listing = listing or list_folder(path)
    if not listing.videos:
        files = [*listing.tracks, *listing.arrays, *listing.others]
        raise InputError(f"{path} holds no videos{f', only {_describe(files)}' if files else ''}.")
    if others := listing.arrays + listing.others:
        logger.info("Left out of %s, as proxies or not videos: %s.", path, _describe(others))
    return listing.videos


def _describe(files: Sequence[str]) -> str:
    """Names the files of rare kinds first, and only counts those of a common kind."""
    kinds: dict[str, list[str]] = {}
    for file in files:
        kinds.setdefault(posixpath.splitext(file)[1].lower() or "other", []).append(file)
    parts = []
    for kind, group in sorted(kinds.items(), key=lambda item: len(item[1])):
        parts += group if len(group) <= 3 else [f"{len(group):,} {kind} files"]
    return first_few(parts, 12)


def locate_videos(folder: Path, videos: Mapping[str, Path], ids: Sequence[str]) -> dict[str, Path]:
    """The file that each id stands for, among the folder's videos."""
    known = VideoIds.of_files(videos)
    names = known.resolve(ids)
    if missing := [video for video in ids if video not in names]:
        examples = [name_as_text(str(file.relative_to(folder))) for file in [*videos.values()][:2]]
        raise InputError(
            f"{folder} has no file for these videos: {first_few(missing)}."
            + (known.advice(missing) or f" Its videos are called like {first_few(examples)}.")
        )
    return {video: videos[name] for video, name in names.items()}
