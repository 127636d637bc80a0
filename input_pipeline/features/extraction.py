"""From video files to features: decoding on the host while the devices run the backbone."""

import abc
import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import jax
import numpy as np

from input_pipeline.demo.backbone import DemoBackbone
from input_pipeline.features.progress import Meter, Report
from input_pipeline.features.recipe import Extraction
from input_pipeline.text.subtitles import Cue, read_track, track_rows
from input_pipeline.video.containers import video_stream
from input_pipeline.video.decoding import frames_of_rows
from input_pipeline.video.finding import SUBTITLE_SUFFIXES
from input_pipeline.video.thinning import changed_pictures
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.families import has_image_tower, load_backbone, weights_id
from whenwhat_core.backbones.hub import DEMO_BACKBONE, FAST
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.cpu.memory import BATCH_BYTES_ON_CPU
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import writing
from whenwhat_core.io.threads import prefetch
from whenwhat_core.training.task import Params

BATCH_BYTES = 64 * 224 * 224 * 3  # of prepared pictures, in one device's batch
_REPEAT = np.empty(0)  # in place of a picture: the row's features are those of the row before
_MOST_PIECES = 1024  # in a batch, so that still footage shows progress too
_CUES_TOGETHER = 2048  # tracks are read until they have this many, which are embedded together


class Piece(NamedTuple):
    """One row of a video or, with `row` None, the mark of its end, with the error if it failed."""

    video: Path
    row: np.ndarray | None
    error: InputError | None = None


class Extractor(abc.ABC):
    @abc.abstractmethod
    def pieces(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        """The videos' rows of features, in order, in constant memory."""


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

    def _inputs(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        for video in videos:
            try:
                yield from (Piece(video, row) for row in self._prepared(video, step))
                yield Piece(video, None)
            except InputError as error:
                yield Piece(video, None, error)

    def _prepared(self, video: Path, step: float) -> Iterator[np.ndarray]:
        backbone = self._backbone
        if not self._fast or len(backbone.offsets) > 1:
            return map(backbone.prepare, frames_of_rows(video, step, backbone.offsets))
        frames = frames_of_rows(video, step, [0.5], rough=backbone.pictures.short_side)
        pictures = changed_pictures(map(backbone.prepare, frames))
        return (_REPEAT if picture is None else picture for picture in pictures)

    def still(self, picture: np.ndarray) -> np.ndarray:
        """The row of a video that shows only that picture, which is uint8 RGB."""
        prepared = self._backbone.prepare([picture] * len(self._backbone.offsets))
        return np.asarray(self._start([prepared]))[0]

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

    def pieces(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        batches, row = self._batches(self._inputs(videos, step)), None
        for batch, result in prefetch((batch, self._start(inputs)) for batch, inputs in batches):
            features = itertools.chain.from_iterable(() if result is None else np.asarray(result))
            for piece in batch:
                if piece.row is not None:
                    row = row if piece.row is _REPEAT else next(features)
                yield piece if piece.row is None else piece._replace(row=row)


class TrackExtractor(Extractor):
    """Reads subtitle tracks in place of videos, for a backbone that encodes only text."""

    def __init__(self, name: str) -> None:
        self._encoder = text_encoder(name)

    def _cues(self, track: Path) -> list[Cue]:
        if track.suffix.lower() not in SUBTITLE_SUFFIXES:
            raise InputError(
                f"{self._encoder.name} encodes only text, so it cannot read {track}. Give it a "
                "subtitle track."
            )
        return read_track(track)

    def pieces(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        remaining, encoder = deque(videos), self._encoder
        while remaining:
            tracks: list[tuple[Path, list[Cue] | InputError]] = []
            texts: list[str] = []
            while remaining and len(texts) < _CUES_TOGETHER:
                try:
                    cues = self._cues(track := remaining.popleft())
                    tracks.append((track, cues))
                    texts += (cue.text for cue in cues)
                except InputError as error:
                    tracks.append((track, error))
            encoder = encoder.knowing(texts)
            for track, read in tracks:
                try:
                    if isinstance(read, InputError):
                        raise read
                    yield from (Piece(track, row) for row in track_rows(read, encoder, step))
                    yield Piece(track, None)
                except InputError as error:
                    yield Piece(track, None, error)


def extractor(name: str) -> Extractor:
    """Loaded once, and again if the backbone's weights have changed."""
    return _extractor(name, weights_id(name))


@functools.lru_cache(maxsize=4)
def _extractor(name: str, weights: str) -> Extractor:
    return FrameExtractor(name) if has_image_tower(name) else TrackExtractor(name)


def _stated_seconds(video: Path) -> float:
    with contextlib.suppress(InputError), video_stream(video) as stream:
        return float((stream.container.duration or 0) / av.time_base)
    return 0.0


def extract_each(
    videos: Sequence[Path], extraction: Extraction, scratch: Path, report: Report
) -> Iterator[InputError | None]:
    """Extracts the videos one after another into the .npy file `scratch`.

    For each it yields None, once its features are there to be moved away, or else its error.
    """
    pieces = extractor(extraction.backbone).pieces(videos, extraction.step)
    meter = Meter({video: _stated_seconds(video) for video in videos}, extraction.step, report)
    for video in videos:
        yield _write(pieces, scratch, meter)
        meter.finish(video)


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
