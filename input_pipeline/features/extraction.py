"""From video files to features: decoding on the host while the devices run the backbone."""

import abc
import contextlib
import functools
import hashlib
import itertools
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import jax
import numpy as np

from input_pipeline.demo.backbone import DemoBackbone
from input_pipeline.features.progress import Meter, Report
from input_pipeline.features.recipe import Extraction
from input_pipeline.text.rows import track_rows, whole_sentences
from input_pipeline.text.subtitles import Cue, read_track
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
from whenwhat_core.io.threads import MOST_THREADS, in_parallel, prefetch, usable_cores
from whenwhat_core.training.task import Params

BATCH_BYTES = 64 * 224 * 224 * 3  # of prepared pictures, in one device's batch
_MOST_PIECES = 1024  # in a batch, so that still footage shows progress too
_CUES_TOGETHER = 2048  # tracks are read until they have this many, which are embedded together


# Gives the features that a video's quick pass has computed, by the `digest` of their pictures.
type Known = Callable[[Path], Mapping[int, np.ndarray]]


class Piece(NamedTuple):
    """One row of a video or, with `row` None, the mark of its end, with the error if it failed."""

    video: Path
    row: np.ndarray | None
    error: InputError | None = None
    digest: int = 0  # of its picture, or 0 if it has none of its own


class _Input(NamedTuple):
    """A piece whose row is still to be computed from a picture, unless it is there already."""

    number: int  # of its video, among those that were asked for
    piece: Piece
    picture: np.ndarray | None = None
    is_repeat: bool = False  # its features are those of the video's row before


class Extractor(abc.ABC):
    @abc.abstractmethod
    def pieces(
        self,
        videos: Sequence[Path],
        step: float,
        *,
        quick: bool = False,
        known: Known | None = None,
    ) -> Generator[Piece]:
        """The videos' rows of features, in constant memory. Several videos' may alternate.

        With `quick`, a fast backbone computes only about one row in eight seconds, and repeats it.
        """


class FrameExtractor(Extractor):
    def __init__(self, name: str) -> None:
        # The videos that are decoded at once. A CPU needs most of its cores for the network.
        cores = usable_cores()
        self.decoders = min(max(cores // 4, 2) if on_cpu() else cores, cores, MOST_THREADS)
        self._replicas = Replicas(devices=jax.local_devices())
        self._backbone: Backbone
        params: Params
        if name == DEMO_BACKBONE:
            self._backbone, params = DemoBackbone(), {}
        else:
            self._backbone, params = load_backbone(name)
        self._fast = name.endswith(FAST)
        apply, params = at_precision(
            name, self._backbone.module(), params, int8=self._backbone.takes_int8
        )
        params = self._replicas.place(params)
        self._run = functools.partial(self._replicas.map(apply), params)

    def _inputs(
        self, number: int, video: Path, step: float, quick: bool, known: Known | None
    ) -> Iterator[_Input]:
        rows, end = known(video) if known else {}, Piece(video, None)
        try:
            for picture in self._prepared(video, step, quick):
                if picture is None:
                    yield _Input(number, end, is_repeat=True)
                    continue
                digest = _digest(picture) if quick or rows else 0
                piece = Piece(video, rows.get(digest), digest=digest)
                yield _Input(number, piece, picture if piece.row is None else None)
            yield _Input(number, end)
        except InputError as error:
            yield _Input(number, end._replace(error=error))

    def _prepared(self, video: Path, step: float, quick: bool) -> Iterator[np.ndarray | None]:
        """Each row's picture, or None where that of the row before will do."""
        backbone = self._backbone
        if not self._fast or len(backbone.offsets) > 1:
            return map(backbone.prepare, frames_of_rows(video, step, backbone.offsets))
        frames = frames_of_rows(video, step, [0.5], rough=backbone.pictures.short_side, quick=quick)
        return changed_pictures(
            None if before and before[0] is own[0] else backbone.prepare(own)
            for before, own in itertools.pairwise(itertools.chain([[]], frames))
        )

    def still(self, picture: np.ndarray) -> np.ndarray:
        """The row of a video that shows only that picture, which is uint8 RGB."""
        prepared = self._backbone.prepare([picture] * len(self._backbone.offsets))
        return np.asarray(self._start([prepared]))[0]

    def _batch_size(self, row: np.ndarray) -> int:
        budget = BATCH_BYTES_ON_CPU if on_cpu() else BATCH_BYTES
        return self._replicas.count * min(max(budget // row.nbytes, 1), 64)

    def _has_room(self, rows: list[np.ndarray], row: np.ndarray) -> bool:
        return not rows or (len(rows) < self._batch_size(row) and rows[0].shape == row.shape)

    def _batches(self, inputs: Iterator[_Input]) -> Iterator[tuple[list[_Input], list[np.ndarray]]]:
        """Batches run across videos, so that short ones waste nothing."""
        batch: list[_Input] = []
        rows: list[np.ndarray] = []
        for each in inputs:
            new = each.picture
            if len(batch) == _MOST_PIECES or (new is not None and not self._has_room(rows, new)):
                yield batch, rows
                batch, rows = [], []
            batch.append(each)
            rows += [] if new is None else [new]
        yield batch, rows

    def _start(self, rows: list[np.ndarray]) -> jax.Array | None:
        if not rows:
            return None
        padding = rows[:1] * (self._batch_size(rows[0]) - len(rows))
        return self._run(self._replicas.put(np.stack(rows + padding)))

    def pieces(
        self,
        videos: Sequence[Path],
        step: float,
        *,
        quick: bool = False,
        known: Known | None = None,
    ) -> Generator[Piece]:
        jobs = [self._inputs(n, video, step, quick, known) for n, video in enumerate(videos)]
        latest: dict[int, np.ndarray | None] = {}
        with contextlib.closing(in_parallel(jobs, self.decoders)) as inputs:
            started = ((batch, self._start(rows)) for batch, rows in self._batches(inputs))
            for batch, result in prefetch(started):
                features = itertools.chain(*(() if result is None else np.asarray(result)))
                for number, piece, picture, is_repeat in batch:
                    if is_repeat or picture is not None:
                        piece = piece._replace(row=latest[number] if is_repeat else next(features))
                    latest[number] = piece.row
                    yield piece


def _digest(picture: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(picture.tobytes()).digest()[:8])


class TrackExtractor(Extractor):
    """Reads subtitle tracks in place of videos, for a backbone that encodes only text."""

    def __init__(self, name: str, word_columns: int) -> None:
        self._encoder, self._word_columns = text_encoder(name), word_columns

    def _cues(self, track: Path) -> list[Cue]:
        if track.suffix.lower() not in SUBTITLE_SUFFIXES:
            raise InputError(
                f"{self._encoder.name} encodes only text, so it cannot read {track}. Give it a "
                "subtitle track."
            )
        return whole_sentences(read_track(track)) if self._word_columns else read_track(track)

    def pieces(
        self,
        videos: Sequence[Path],
        step: float,
        *,
        quick: bool = False,
        known: Known | None = None,
    ) -> Generator[Piece]:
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
                    rows = track_rows(read, encoder, step, word_columns=self._word_columns)
                    yield from (Piece(track, row) for row in rows)
                    yield Piece(track, None)
                except InputError as error:
                    yield Piece(track, None, error)


def extractor(name: str, word_columns: int = 0) -> Extractor:
    """Loaded once, and again if the backbone's weights have changed."""
    return _extractor(name, weights_id(name), word_columns)


@functools.lru_cache(maxsize=4)
def _extractor(name: str, weights: str, word_columns: int) -> Extractor:
    return FrameExtractor(name) if has_image_tower(name) else TrackExtractor(name, word_columns)


def stated_seconds(video: Path) -> float:
    """The duration in its header, or 0."""
    with contextlib.suppress(InputError), video_stream(video) as stream:
        return float((stream.container.duration or 0) / av.time_base)
    return 0.0


def extract_each(
    videos: Sequence[Path],
    extraction: Extraction,
    scratch: Path,
    report: Report,
    quick: bool,
    known: Known,
) -> Generator[tuple[Path, InputError | None]]:
    """Yields each video once its features are in the .npy file `scratch`, or else with its error.

    They must then be moved away. After `quick` features, the file has their `digest`s.
    """
    seconds = {video: stated_seconds(video) for video in videos}
    meter, unfinished = Meter(seconds, extraction.step, report, quick), dict[Path, _Rows]()
    pieces = extractor(extraction.backbone, extraction.word_columns).pieces(
        videos, extraction.step, quick=quick, known=known
    )
    try:
        for piece in pieces:
            if piece.video not in unfinished:
                unfinished[piece.video] = _Rows(scratch)
            if piece.row is not None:
                unfinished[piece.video].add(piece.row, piece.digest)
                meter.add_row(piece.video)
                continue
            with contextlib.closing(unfinished.pop(piece.video)) as rows:
                rows.save(with_digests=quick)
            yield piece.video, piece.error
            meter.finish(piece.video)
    finally:
        pieces.close()
        for rows in unfinished.values():
            rows.close()


class _Rows:
    """A video's rows so far, in a file that has no name and so does not outlive the process."""

    def __init__(self, destination: Path) -> None:
        self._destination, self._digests = destination, list[int]()
        self._file = tempfile.TemporaryFile(dir=destination.parent)  # noqa: SIM115
        self._shape: tuple[int, ...] = ()

    def add(self, row: np.ndarray, digest: int) -> None:
        with writing(self._destination):
            self._file.write(row.astype("<f4").tobytes())
        self._shape = row.shape
        self._digests.append(digest)

    def save(self, *, with_digests: bool) -> None:
        shape = len(self._digests), *self._shape
        with writing(self._destination), self._destination.open("wb") as file:
            self._file.seek(0)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            shutil.copyfileobj(self._file, file)
            if with_digests:
                np.save(file, np.array(self._digests, np.uint64))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, which has been reported
            self._file.close()


def read_known(path: Path) -> dict[int, np.ndarray]:
    """What a file of quick features has computed, if there is such a file."""
    with contextlib.suppress(OSError, ValueError, EOFError), path.open("rb") as file:
        rows, digests = np.load(file), np.load(file)
        return {int(digests[n]): rows[n].copy() for n in digests.nonzero()[0]}
    return {}
