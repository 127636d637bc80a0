"""Reading features in the layouts in which they are published."""

import io
import logging
import posixpath
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from input_pipeline import audit
from input_pipeline.features.origin import Extraction
from input_pipeline.video.ids import VideoIds
from input_pipeline.video.listing import as_text, walk
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.limits import check_features
from whenwhat_core.io.paths import in_bucket, version_of, versions_under

logger = logging.getLogger(__name__)

ARRAY_SUFFIXES = (".npy", ".npz")
_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle")
# Where a file or group holds several arrays, the features are under one of these names.
FEATURE_KEYS = ("features", "c3d_features", "last_hidden_state")


def as_rows(array: Any, place: object, *, regions: bool = False) -> np.ndarray:
    """Checks an array of features and drops its spare axes of length 1: -> [T, F] or [T, R, F]."""
    array = np.asarray(array)
    shape, rank = array.shape, 3 if regions else 2
    if array.dtype.kind not in "fiub":
        raise InputError(f"{place}: features must be numbers, not {array.dtype}.")
    while array.ndim > rank and 1 in array.shape:
        array = array.squeeze(max(axis for axis, size in enumerate(array.shape) if size == 1))
    if array.ndim != rank or 0 in (array.shape[0], array.shape[-1]):
        form = "time by regions by width" if regions else "time by width"
        raise InputError(f"{place}: features must be {form}, but have the shape {shape}.")
    check_features(len(array), array.nbytes, place)
    return array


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


def array_names(files: Sequence[str]) -> list[str]:
    return [name for name in files if name.endswith(ARRAY_SUFFIXES)]


def _list_arrays(root: Path) -> tuple[dict[str, Path], Extraction | None]:
    """The arrays under a folder, by their paths without the ending, and what made them."""
    files: dict[str, Path] = {}
    common, first, is_top = Extraction.beside(root), root, True
    for prefix, folder, names in walk(root):
        if not (arrays := array_names(names)):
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
            file, video = folder / name, as_text(prefix + posixpath.splitext(name)[0])
            if (other := files.setdefault(video, file)) is not file:
                raise InputError(f"Both {other} and {file} exist. Remove one of them.")
    return files, common


def _what_is_read(path: Path) -> str:
    """Advice for a source without features."""
    files = (name for _, _, names in walk(path) for name in names) if path.is_dir() else ()
    if pickled := next((name for name in files if name.endswith(_PICKLE_SUFFIXES)), None):
        return (
            f"files such as {pickled} are pickles, which can run code and so are not read. Load "
            "each with torch.load or pickle.load, and write it with numpy.save as VIDEO.npy."
        )
    return "it should have an array for each video, as .npy or .npz files or in an HDF5 file."


def _open_hdf5(path: Path) -> Any:
    import h5py

    try:
        return h5py.File(path.open("rb") if in_bucket(path) else path, "r", locking=False)
    except OSError as error:
        raise InputError(
            f"{path} is not a whole HDF5 file, a video, or a folder of .npy or .npz files: {error}"
        ) from None


class FeatureSource:
    """One stream of features: a folder of .npy or .npz files at any depth, or an HDF5 file."""

    def __init__(
        self,
        path: Path,
        files: Mapping[str, Path] | None = None,
        extraction: Extraction | None = None,
    ) -> None:
        """For a folder of videos, `files` are their features, which `extraction` made."""
        self.path, self.extraction = path, extraction
        self._entries: Any
        if files is not None:
            self._entries = dict(files)
        elif path.is_dir():
            self._entries, self.extraction = _list_arrays(path)
        else:
            self._entries = _open_hdf5(path)
        self.names: list[str] = sorted(self._entries)
        if not self.names:
            raise InputError(f"{path} holds no features: {_what_is_read(path)}")
        self.ids = VideoIds(self.names)

    def __contains__(self, video: str) -> bool:
        return self.ids.find(video) is not None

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

    def place(self, video: str) -> str:
        """Where the video's features are, for a message."""
        entry = self._entries[self.ids.find(video)]
        return str(entry) if isinstance(entry, PurePath) else f"{self.path}, video {video}"

    def read(self, video: str, *, regions: bool = False) -> np.ndarray:
        entry, place = self._entries[self.ids.find(video)], self.place(video)
        if isinstance(self._entries, dict):
            return as_rows(read_array_file(entry), place, regions=regions)
        dataset = entry if hasattr(entry, "shape") else _the_features(entry, place)
        check_features(0, getattr(dataset, "nbytes", 0), place)
        try:
            return as_rows(dataset, place, regions=regions)
        except OSError as error:
            raise InputError(f"{place} is damaged: {error}") from None

    def fingerprint(self, videos: Sequence[str]) -> list[str]:
        """Changes whenever a file behind those videos does."""
        if isinstance(self._entries, dict):
            files = [self._entries[self.ids.find(video)] for video in videos]
            versions = zip(files, versions_under(self.path, files), strict=True)
            return [f"{as_text(file.name)} {version}" for file, version in versions]
        return [version_of(self.path)]
