"""Which files are videos, and what each is called within the folder that the user named."""

import functools
import logging
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from input_pipeline.video.ids import VIDEO_SUFFIXES, VideoIds
from input_pipeline.video.listing import as_text, walk
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.paths import in_bucket, version_of

logger = logging.getLogger(__name__)

# Endings of videos that other files have too: TypeScript, stills and sound.
_SHARED_SUFFIXES = (".ts", ".mts", ".gif", ".asf", ".rm")
# Files that often lie beside videos by the thousand, and that would be slow to open one by one.
_OTHER_SUFFIXES = frozenset({
    ".arw", ".bmp", ".cr2", ".cr3", ".dng", ".heic", ".jpeg", ".jpg", ".nef", ".png", ".thm",
    ".tif", ".tiff", ".aac", ".flac", ".m4a", ".mp3", ".wav", ".aae", ".csv", ".json", ".jsonl",
    ".md", ".srt", ".txt", ".vtt", ".xml", ".xmp", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pt",
})  # fmt: skip


def is_video(path: Path) -> bool:
    """By a usual ending, so that a broken video is reported as one, or else by its content."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES and not (suffix in _SHARED_SUFFIXES and path.is_file()):
        return True
    if suffix in _OTHER_SUFFIXES or in_bucket(path) or not path.is_file():
        return False
    return _opens_as_video(path, version_of(path))


@functools.lru_cache(maxsize=2**17)
def _opens_as_video(path: Path, version: str) -> bool:
    """Remembered, because a run lists its folder of videos several times."""
    from input_pipeline.video.containers import opens_as_video

    return opens_as_video(path)


def _files(folder: Path) -> Iterator[tuple[str, Path | None]]:
    """Each file's path within the folder, with its full path if it is a video."""
    for prefix, parent, names in walk(folder):
        for name in names:
            is_other = posixpath.splitext(name)[1].lower() in _OTHER_SUFFIXES
            found = not is_other and (parent / name).is_file() and is_video(parent / name)
            yield as_text(prefix + name), parent / name if found else None


def name_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """A name is the path within the folder, without the ending unless that tells two apart."""
    stems = {path: posixpath.splitext(path)[0] for path in files}
    # Without case, since many file systems ignore it.
    uses = Counter(name.casefold() for path in files for name in {path, stems[path]})
    named = {stems[p] if uses[stems[p].casefold()] == 1 else p: file for p, file in files.items()}
    return dict(sorted(named.items()))


def list_videos(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """The videos under a folder by their names, and the paths of its other files."""
    files = dict(_files(folder))
    videos = name_files({path: file for path, file in files.items() if file})
    return videos, [path for path, file in files.items() if not file]


def find_videos(path: Path) -> dict[str, Path]:
    """A file, or the videos under a folder, by their names. Says what it leaves out."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return {as_text(path.stem): path}
    videos, others = list_videos(path)
    if not videos:
        found = f", only {_describe(others)}" if others else ""
        raise InputError(f"{path} holds no videos{found}.")
    if others:
        logger.info("Left out of %s, as not videos: %s.", path, _describe(others))
    return videos


def _describe(files: Sequence[str]) -> str:
    """Names the files of rare kinds first, and only counts those of a common kind."""
    kinds: dict[str, list[str]] = {}
    for file in files:
        kinds.setdefault(posixpath.splitext(file)[1].lower() or "other", []).append(file)
    parts = []
    for kind, group in sorted(kinds.items(), key=lambda item: len(item[1])):
        parts += group if len(group) <= 3 else [f"{len(group):,} {kind} files"]
    return first_few(parts, 12)


def locate_videos(folder: Path, wanted: Sequence[str]) -> tuple[dict[str, str], dict[str, Path]]:
    """The name of the video that each wanted id stands for, and the file of each such name."""
    videos, _ = list_videos(folder)
    ids = VideoIds.of_files(videos)
    names = ids.resolve(wanted)
    if missing := [video for video in wanted if video not in names]:
        examples = [as_text(str(file.relative_to(folder))) for file in [*videos.values()][:2]]
        raise InputError(
            f"{folder} has no file for these videos: {first_few(missing)}."
            + (ids.advice(missing) or f" Its videos are called like {first_few(examples)}.")
        )
    return names, {name: videos[name] for name in names.values()}
