"""Reading features in the layouts in which they are published."""

import contextlib
import io
import logging
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from input_pipeline import audit
from input_pipeline.features.progress import Report
from input_pipeline.features.recipe import Extraction, as_rows
from input_pipeline.video.finding import ARRAY_SUFFIXES, walk_library
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.limits import check_features
from whenwhat_core.io.paths import local_path, name_as_text, openable, version_of, versions_under

logger = logging.getLogger(__name__)

_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle")
# Where a file or group holds several arrays, the features are under one of these names.
FEATURE_KEYS = ("features", "c3d_features", "last_hidden_state")


def _the_features(arrays: Any, place: object) -> Any:
    names = list(arrays)
    chosen = names if len(names) == 1 else [name for name in FEATURE_KEYS if name in names]
    if not chosen:
        raise InputError(f"{place} holds {names}. Name the array of features `features`.")
    return arrays[chosen[0]]


def read_array_file(path: Path, key: str = "") -> np.ndarray:
    """One video's features, from a .npy or .npz file; or the array of that name in a .npz file."""
    with path.open("rb") as file:
        check_features(0, file.seek(0, io.SEEK_END), path)
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            if not isinstance(loaded, np.ndarray):
                check_features(0, sum(entry.file_size for entry in loaded.zip.filelist), path)
            if key and key not in getattr(loaded, "files", ()):
                raise InputError(f"{path} has no array named {key}.")
            array = loaded
            if not isinstance(loaded, np.ndarray):
                array = loaded[key] if key else _the_features(loaded, path)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{path} is not a .npy or .npz array of numbers: it is cut short, of another kind, "
                "or pickled. Save it again with numpy.save."
            ) from None
    return array


def map_array_file(path: Path) -> np.ndarray | None:
    """The array of a whole, local .npy file, which is read only as it is used."""
    if path.suffix == ".npy" and local_path(path):
        with contextlib.suppress(OSError, ValueError, EOFError):
            if isinstance(array := np.load(path, mmap_mode="r"), np.ndarray):
                return array
    return None


def _list_arrays(root: Path) -> tuple[dict[str, Path], Extraction | None]:
    """The arrays under a folder, by their paths without the ending, and what made them."""
    files: dict[str, Path] = {}
    common, first, is_top = Extraction.beside(root), root, True
    for prefix, folder, names in walk_library(root):
        if not (arrays := [name for name in names if name.endswith(ARRAY_SUFFIXES)]):
            continue
        own = Extraction.beside(folder) if prefix else common
        if not (files or common):
            common, first, is_top = own, folder, not prefix
        elif own and not (common and own.matches(common)):
            if not is_top:
                raise InputError(f"{first} and {folder} hold different features. Name one of them.")
            logger.warning("Left out %s, which holds other features: of %s.", folder, own)
            continue
        for name in arrays:
            file, video = folder / name, name_as_text(prefix + posixpath.splitext(name)[0])
            if (other := files.setdefault(video, file)) is not file:
                raise InputError(f"Both {other} and {file} exist. Remove one of them.")
    return files, common


def _what_is_read(path: Path) -> str:
    """Advice for a source without features."""
    files = (name for _, _, names in walk_library(path) for name in names) if path.is_dir() else ()
    if pickled := next((name for name in files if name.endswith(_PICKLE_SUFFIXES)), None):
        return (
            f"files such as {pickled} are pickles, which can run code and so are not read. Load "
            "each with torch.load or pickle.load, and write it with numpy.save as VIDEO.npy."
        )
    return "it should have an array for each video, as .npy or .npz files or in an HDF5 file."


def _open_hdf5(path: Path) -> Any:
    import h5py

    try:
        return h5py.File(openable(path), "r", locking=False)
    except OSError as error:
        raise InputError(
            f"{path} is not a whole HDF5 file, a video, or a folder of .npy or .npz files: {error}"
        ) from None


class FeatureSource:
    """One stream of features: for each video's name an array, its file, or its place in HDF5."""

    def __init__(
        self, path: Path, entries: Mapping[str, Any], extraction: Extraction | None = None
    ) -> None:
        self.path, self.extraction, self._entries = path, extraction, entries
        self.names: list[str] = sorted(entries)
        self.ids = VideoIds(self.names)

    @staticmethod
    def open(path: Path) -> "FeatureSource":
        """A folder of .npy or .npz files at any depth, or an HDF5 file."""
        entries, extraction = _list_arrays(path) if path.is_dir() else (_open_hdf5(path), None)
        if not len(entries):
            raise InputError(f"{path} holds no videos and no features: {_what_is_read(path)}")
        return FeatureSource(path, entries, extraction)

    def __contains__(self, video: str) -> bool:
        return self.ids.find(video) is not None

    def make(
        self, videos: Sequence[str], report: Report | None = None
    ) -> Iterator[tuple[str, InputError | None]]:
        """Yields each video once it can be read, in any order. These features exist already."""
        return ((video, None) for video in videos)

    def require(self, videos: Sequence[str]) -> None:
        found = self.ids.resolve(videos)
        if missing := [video for video in videos if video not in found]:
            if missing[5:]:
                audit.note("videos with no features", missing)
            advice = self.ids.advice(missing) or (
                f" Its ids look like {first_few(self.names[:2])}. Add those videos' features, or "
                "take the videos out of the annotations."
            )
            raise InputError(
                f"{self.path} has no features for {len(missing):,} of {len(videos):,} videos: "
                f"{first_few(missing)}.{advice}"
            )

    def _entry(self, video: str) -> Any:
        if (name := self.ids.find(video)) is None:
            self.require([video])
        return self._entries[name or ""]

    def file(self, video: str) -> Path:
        """The file that holds the video's features, and maybe those of others."""
        return self._entry(video) if isinstance(self._entry(video), PurePath) else self.path

    def place(self, video: str) -> str:
        """Where the video's features are, for a message."""
        is_hdf5 = not isinstance(self._entries, dict)
        return f"{self.path}, video {video}" if is_hdf5 else str(self.file(video))

    def read(self, video: str, *, regions: bool = False) -> np.ndarray:
        entry, place = self._entry(video), self.place(video)
        if isinstance(entry, PurePath):
            return as_rows(read_array_file(self.file(video)), place, regions=regions)
        dataset = entry if hasattr(entry, "shape") else _the_features(entry, place)
        check_features(0, getattr(dataset, "nbytes", 0), place)
        try:
            return as_rows(dataset, place, regions=regions)
        except OSError as error:
            raise InputError(f"{place} is damaged: {error}") from None

    def versions(self, videos: Sequence[str]) -> list[str]:
        """For each video, a text that changes whenever its features do."""
        if not isinstance(self._entries, dict):
            return [version_of(self.path)] * len(videos)
        files = [*map(self.file, videos)]
        versions = zip(files, versions_under(self.path, files), strict=True)
        return [f"{name_as_text(file.name)} {version}" for file, version in versions]
