"""From video files to features: decoding on the host while the devices run the backbone."""

import abc
import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageChops
from tqdm import tqdm

from input_pipeline.demo.backbone import DemoBackbone
from input_pipeline.features.origin import Extraction
from input_pipeline.video.content import ContentIds, identify
from input_pipeline.video.decoding import frames_of_rows
from input_pipeline.video.progress import Meter, Report, progress_bar
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.catalogue import has_image_tower, load_backbone
from whenwhat_core.backbones.hub import DEMO_BACKBONE, FAST, weights_id
from whenwhat_core.backbones.precision import at_precision
from whenwhat_core.cpu.memory import BATCH_BYTES_ON_CPU
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import writing
from whenwhat_core.io.prefetch import prefetch
from whenwhat_core.io.printable import printable
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

BATCH_BYTES = 64 * 224 * 224 * 3  # of prepared pictures, in one device's batch
# A block of so many pixels a side is unchanged if they differ by at most this on average, of 255.
_BLOCK, _UNCHANGED = 8, 10
_REPEAT = np.empty(0)  # in place of a picture: the row's features are those of the row before
_MOST_PIECES = 1024  # in a batch, so that still footage shows progress too


class Piece(NamedTuple):
    """One row of a video or, with `row` None, the mark of its end, with the error if it failed."""

    video: Path
    row: np.ndarray | None
    error: InputError | None = None


class Extractor(abc.ABC):
    @property
    @abc.abstractmethod
    def row_shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def pieces(
        self, videos: Sequence[Path], step: float, rows: Sequence[int] | None = None
    ) -> Iterator[Piece]:
        """The videos' rows of features, in order, in constant memory."""

    def features(self, video: Path, step: float, rows: Sequence[int] | None = None) -> np.ndarray:
        """All of a video's rows, or only those of `rows`, which must ascend."""
        pieces = self.pieces([video], step, rows)
        *done, end = tqdm(
            pieces, printable(video.name), unit="row", leave=False, disable=None, delay=2
        )
        if end.error:
            raise end.error
        return np.stack([piece.row for piece in done if piece.row is not None])


class FrameExtractor(Extractor):
    def __init__(self, name: str) -> None:
        self._replicas = Replicas(devices=jax.local_devices())
        self._backbone: Backbone
        params: Params
        if name == DEMO_BACKBONE:
            self._backbone, params = DemoBackbone(), {}
        else:
            self._backbone, params = load_backbone(name)
        self._fast = name.endswith(FAST)
        apply, params = at_precision(name, self._backbone.module(), params)
        params = self._replicas.place(params)
        self._run = functools.partial(self._replicas.map(apply), params)
        self._trace = functools.partial(jax.eval_shape, apply, params)

    @functools.cached_property
    def row_shape(self) -> tuple[int, ...]:
        return self._trace(self._backbone.blank_input()).shape[1:]

    def _inputs(
        self, videos: Sequence[Path], step: float, rows: Sequence[int] | None
    ) -> Iterator[Piece]:
        for video in videos:
            try:
                yield from (Piece(video, row) for row in self._prepared(video, step, rows))
                yield Piece(video, None)
            except InputError as error:
                yield Piece(video, None, error)

    def _prepared(
        self, video: Path, step: float, rows: Sequence[int] | None
    ) -> Iterator[np.ndarray]:
        backbone = self._backbone
        if not self._fast or len(backbone.offsets) > 1:
            return map(backbone.prepare, frames_of_rows(video, step, backbone.offsets, rows))
        frames = frames_of_rows(video, step, [0.5], rows, rough=backbone.pictures.short_side)
        return _without_repeats(map(backbone.prepare, frames))

    def _batch_size(self, row: np.ndarray) -> int:
        budget = BATCH_BYTES_ON_CPU if on_cpu() else BATCH_BYTES
        return self._replicas.count * min(max(budget // row.nbytes, 1), 64)

    def _has_room(self, rows: list[np.ndarray], row: np.ndarray) -> bool:
        return not rows or (len(rows) < self._batch_size(row) and rows[0].shape == row.shape)

    def _batches(self, pieces: Iterator[Piece]) -> Iterator[tuple[list[Piece], list[np.ndarray]]]:
        """Batches run across videos, so that short ones waste nothing."""
        batch: list[Piece] = []
        rows: list[np.ndarray] = []
        for piece in pieces:
            new = None if piece.row is _REPEAT else piece.row
            if len(batch) == _MOST_PIECES or (new is not None and not self._has_room(rows, new)):
                yield batch, rows
                batch, rows = [], []
            batch.append(piece)
            rows += [] if new is None else [new]
        yield batch, rows

    def _start(self, rows: list[np.ndarray]) -> jax.Array | None:
        if not rows:
            return None
        padding = rows[:1] * (self._batch_size(rows[0]) - len(rows))
        return self._run(self._replicas.put(np.stack(rows + padding)))

    def pieces(
        self, videos: Sequence[Path], step: float, rows: Sequence[int] | None = None
    ) -> Iterator[Piece]:
        batches, row = self._batches(self._inputs(videos, step, rows)), None
        for batch, result in prefetch((batch, self._start(inputs)) for batch, inputs in batches):
            features = itertools.chain.from_iterable(() if result is None else np.asarray(result))
            for piece in batch:
                if piece.row is not None:
                    row = row if piece.row is _REPEAT else next(features)
                yield piece if piece.row is None else piece._replace(row=row)


def _without_repeats(pictures: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Gives `_REPEAT` for a picture in which no block has changed since the last that was given."""
    last = None
    for picture in pictures:
        image = Image.fromarray(picture)
        if last and last.size == image.size:
            change = ImageChops.difference(image, last).reduce(_BLOCK)
            if np.asarray(change).max() <= _UNCHANGED:
                yield _REPEAT
                continue
        last = image
        yield picture


def extractor(name: str) -> Extractor:
    """Loaded once, and again if the backbone's weights have changed."""
    return _extractor(name, weights_id(name))


@functools.lru_cache(maxsize=4)
def _extractor(name: str, weights: str) -> Extractor:
    if has_image_tower(name):
        return FrameExtractor(name)
    from input_pipeline.video.tracks import TrackExtractor

    return TrackExtractor(name)


def extract_each(
    videos: Mapping[str, Path],
    extraction: Extraction,
    ids: ContentIds,
    scratch: Path,
    report: Report | None = None,
) -> Iterator[tuple[str, InputError | None]]:
    """Extracts the videos, given by their contents, one after another into the file `scratch`.

    Yields each content once its features are there to be moved away, or else with its error.
    """
    pieces = extractor(extraction.backbone).pieces([*videos.values()], extraction.step)
    try:
        with contextlib.nullcontext(report) if report else progress_bar() as shown:
            meter = Meter([*videos.values()], extraction.step, shown)
            for content, video in videos.items():
                error = _write(pieces, scratch, meter)
                if not error and identify({content: video}, ids)[0].get(content) != content:
                    error = InputError(f"{video} changed while it was being read. Try again.")
                if error:
                    logger.warning("%s", error)
                yield content, error
                meter.finish(video)
    finally:
        scratch.unlink(missing_ok=True)


def _write(pieces: Iterator[Piece], path: Path, meter: Meter) -> InputError | None:
    """Streams the next video's rows into a .npy file."""
    count, piece = 0, next(pieces)
    shape = () if piece.row is None else piece.row.shape
    with writing(path), path.open("wb") as file:
        _write_header(file, (0, *shape))
        while piece.row is not None:
            file.write(piece.row.astype("<f4").tobytes())
            meter.add_row(piece.video)
            count, piece = count + 1, next(pieces)
        _write_header(file, (count, *shape))
    return piece.error


def _write_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    """NumPy pads a header so that its first axis can grow without moving the data."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
