"""The feature recipe: what a run's input must be, and the one function that prepares it."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json
from whenwhat_core.io.limits import check_features, check_seconds

if TYPE_CHECKING:
    from whenwhat_core.backbones.base import Backbone

RECIPE_FILE = "recipe.json"
# Streams of one video may differ by this many rows, or this share of them; the longer are cut.
ROW_SLACK, SHARE_SLACK = 3, 0.02
# A step is refused when rows x step misses a duration by more than this share and `ROW_SLACK`.
DURATION_SLACK = 0.2
# A sentence encoder's rows end in so many columns for the words that are said.
WORD_COLUMNS = 400


def same_backbone(first: "Extraction | Stream", second: "Extraction | Stream") -> bool:
    """By their weights, wherever those are kept, or by name if either's weights are unknown."""
    if first.weights and second.weights:
        return first.weights == second.weights
    return first.backbone == second.backbone


@dataclasses.dataclass(frozen=True)
class Extraction:
    """What made some features. A folder of them has this in its recipe file."""

    backbone: str
    step: float
    weights: str = ""  # the backbone's `weights_id`, if known
    # A track's rows end in this many columns of words. With none, its cues were not joined either.
    word_columns: int = 0

    @staticmethod
    def beside(folder: Path) -> "Extraction | None":
        path = folder / RECIPE_FILE
        return read_json(path, Extraction) if path.exists() else None

    def with_weights(self) -> "Extraction":
        """As the backbone extracts now, unless it has the id of its weights already."""
        from whenwhat_core.backbones.families import has_image_tower, weights_id  # imports JAX

        if self.weights:
            return self
        columns = 0 if has_image_tower(self.backbone) else WORD_COLUMNS
        return dataclasses.replace(self, weights=weights_id(self.backbone), word_columns=columns)

    def matches(self, other: "Extraction") -> bool:
        same_rows = math.isclose(self.step, other.step) and self.word_columns == other.word_columns
        return same_backbone(self, other) and same_rows

    def __str__(self) -> str:
        weights = (
            f" (weights {self.weights[:8]})" if self.weights not in ("", self.backbone) else ""
        )
        return f"{self.backbone}{weights}, a row every {self.step:g} s"


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """One source of features. Streams are equal if a model can read one in place of the other."""

    name: str  # of the file or folder that it was read from
    width: int
    backbone: str = ""  # what computed it, if the folder's recipe file says
    weights: str = ""  # that backbone's `weights_id`, if known
    word_columns: int = 0  # those of `width` that hold words, as in `Extraction`

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Stream) and self.width == other.width and same_backbone(self, other)
        )

    def __hash__(self) -> int:
        return hash(self.width)

    def extraction(self, step: float, backbone: str = "") -> Extraction:
        """How to make more of these features. `backbone` names the weights, if they moved."""
        backbone = backbone or self.backbone
        extraction = Extraction(backbone, step).with_weights()
        if not same_backbone(self, extraction):
            raise InputError(
                f"The weights of {backbone} are not those that the run was trained with. Put "
                "those back, or train again in another --workdir."
            )
        columns = self.word_columns if self.weights else extraction.word_columns
        return dataclasses.replace(extraction, word_columns=columns)

    def with_own_columns(self, rows: np.ndarray) -> np.ndarray:
        """Gives rows that have no words empty columns for them, or drops unwanted words."""
        extra = rows.shape[-1] - self.width
        if self.word_columns and extra == -self.word_columns:
            return np.pad(rows, [(0, 0), (0, -extra)])
        is_unwanted = self.backbone and not self.word_columns and extra == WORD_COLUMNS
        return rows[:, : self.width] if is_unwanted else rows


@dataclasses.dataclass(frozen=True)
class Recipe:
    streams: tuple[Stream, ...]
    step: float  # seconds from one row to the next; 0 if rows are spread over the duration
    normalize: bool
    regions: int = 0  # in each row, if a row is a keyframe's regions
    # The sizes of a backbone that is part of the model. Rows are then pictures, not features.
    network: dict[str, Any] | None = None
    any_step: bool = False  # the step is that of whichever features are given
    # Of text features: the index of the stream of video features that shares their space. A
    # sentence's last row is then its embedding.
    paired_stream: int | None = None

    def backbone(self) -> "Backbone":
        from whenwhat_core.backbones.families import Finetunable

        return msgspec.convert(self.network, Finetunable)

    @property
    def row_size(self) -> int:
        return max(self.regions, 1) * sum(stream.width for stream in self.streams)

    def check_count(self, count: int) -> None:
        if count != len(self.streams):
            wanted = ", ".join(f"{stream.name} ({stream.width} wide)" for stream in self.streams)
            raise InputError(
                f"The run takes {len(self.streams)} feature streams, in this order: {wanted}. "
                f"It was given {count}. Put commas between their paths."
            )

    def check_origins(self, origins: Sequence[tuple[Path, Extraction | None]]) -> None:
        """Refuses features whose order, backbone, weights or step is not the recipe's.

        For each stream, it takes the file or folder of the features and what made them.
        """
        self.check_count(len(origins))
        names = [stream.name for stream in self.streams]
        for (path, extraction), stream in zip(origins, self.streams, strict=True):
            if path.name != stream.name and path.name in names:
                raise InputError(f"The run takes its feature streams in the order {names}.")
            if extraction and stream.backbone and not same_backbone(stream, extraction):
                other = "other weights of " if stream.backbone == extraction.backbone else ""
                raise InputError(
                    f"{path} was extracted with {extraction.backbone}, but the run takes "
                    f"features of {other}{stream.backbone}."
                )
            if extraction and self.step and not np.isclose(extraction.step, self.step):
                raise InputError(
                    f"{path} has a row every {extraction.step:g} s, but the run's step is "
                    f"{self.step:g} s."
                )

    def prepare(
        self, arrays: Sequence[np.ndarray], places: Sequence[object], max_rows: int | None
    ) -> tuple[np.ndarray, int]:
        """Turns one video's streams into the model's input, in training and prediction alike.

        Returns float16 [at most max_rows, row_size], and the number of rows before any were merged.
        """
        self.check_count(len(arrays))
        arrays = [
            as_rows(a, p, regions=self.regions > 0) for a, p in zip(arrays, places, strict=True)
        ]
        lengths = [len(array) for array in arrays]
        rows = min(lengths)
        if max(lengths) - rows > max(ROW_SLACK, SHARE_SLACK * rows):
            found = " but ".join(f"{p} has {n} rows" for p, n in zip(places, lengths, strict=True))
            raise InputError(f"Streams are joined row by row and need the same step: {found}.")
        prepared = []
        for array, place, stream in zip(arrays, places, self.streams, strict=True):
            if (array := stream.with_own_columns(array)).shape[-1] != stream.width:
                raise InputError(
                    f"{place} is {array.shape[-1]} wide, but the run's {stream.name} features are "
                    f"{stream.width} wide. Give time-by-width features from one backbone."
                )
            prepared.append(self._prepare_stream(array[:rows], place, max_rows))
        joined = np.concatenate(prepared, axis=-1)
        return joined.reshape(len(joined), -1), rows

    def _prepare_stream(self, array: np.ndarray, place: object, max_rows: int | None) -> np.ndarray:
        array = array.astype(np.result_type(array, np.float32), copy=False)
        if not (finite := np.isfinite(array)).all():
            row = np.argwhere(~finite)[0, 0]
            raise InputError(f"{place}: row {row} holds NaN or infinity. Extract the video again.")
        if max_rows:
            array = average_rows(array, max_rows)
        if self.regions:
            array = array[:, : self.regions]
            array = np.pad(array, ((0, 0), (0, self.regions - array.shape[1]), (0, 0)))
        if self.normalize:
            array = unit_rows(array)
        elif np.abs(array).max() > np.finfo(np.float16).max:
            raise InputError(f"{place} has values too large for float16. Set data.normalize=True.")
        return array.astype(np.float16)

    def prepare_joined(self, joined: Any) -> Any:
        """What `prepare` does to values, for an exported model whose streams come side by side."""
        if not self.normalize:
            return joined.astype(np.float16)
        ends = np.cumsum([stream.width for stream in self.streams])
        parts = [
            unit_rows(joined[..., end - s.width : end])
            for end, s in zip(ends, self.streams, strict=True)
        ]
        return joined.__array_namespace__().concat(parts, axis=-1).astype(np.float16)

    def extent(self, rows: int, duration: float | None, video: object) -> float:
        """The seconds that a video's rows cover: rows x step or, with no step, its duration."""
        if not self.step and duration is None:
            raise InputError(
                f"Nothing says how long {video} is, so its rows cannot become seconds. In "
                "training, set data.step (seconds a row) or data.durations; afterwards, give "
                "the duration in the annotations or with --duration (for a folder, --durations)."
            )
        seconds = rows * self.step or duration or 0.0
        check_seconds(seconds, video)
        return seconds

    def contradicts(self, rows: int, duration: float | None) -> bool:
        """Whether that many rows at the recipe's step cannot be a video of that duration."""
        if not self.step or duration is None:
            return False
        slack = max(ROW_SLACK * self.step, DURATION_SLACK * duration)
        return abs(rows * self.step - duration) > slack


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


def unit_rows(array: Any) -> Any:
    """Scales the last axis to length 1, in NumPy or JAX. Zeros stay zeros."""
    array = array / abs(array).max(-1, keepdims=True).clip(1e-30)  # so that no square overflows
    return array / ((array * array).sum(-1, keepdims=True) ** 0.5).clip(1)


def average_rows(array: np.ndarray, most: int) -> np.ndarray:
    """Shortens [T, F] to `most` rows, each the mean over an equal stretch of time."""
    rows = len(array)
    if rows <= most:
        return array
    edges = np.linspace(0, rows, most + 1)
    merged = np.empty((most, array.shape[1]), array.dtype)
    for index in range(most):
        start, end = edges[index : index + 2]
        first, last = int(start), int(np.ceil(end))
        shares = np.diff(np.arange(first, last + 1).clip(start, end)) / (end - start)
        merged[index] = shares.astype(array.dtype) @ array[first:last]
    return merged
