"""From video files to features: decoding on the host while the devices run the backbone."""

import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import filelock
import jax
import numpy as np
from tqdm import tqdm

from input_pipeline.demo.backbone import DemoBackbone
from input_pipeline.features.recipe import RECIPE_FILE, Extraction
from input_pipeline.video.decoding import find_videos, frames_of_rows
from input_pipeline.video.ids import VideoIds
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.catalogue import load_backbone
from whenwhat_core.backbones.hub import DEMO_BACKBONE
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest, write_json
from whenwhat_core.io.paths import cache_folder
from whenwhat_core.io.prefetch import prefetch
from whenwhat_core.nn.layers import compute_dtype
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

# Bytes of prepared pictures in one device's batch. A CPU is fastest when they stay in its cache.
BATCH_BYTES = {"cpu": 4 * 224 * 224 * 3}
ACCELERATOR_BATCH_BYTES = 64 * 224 * 224 * 3


class Piece(NamedTuple):
    """A video gives a piece for each row, and then one with no row, which may hold an error."""

    video: Path
    row: np.ndarray | None
    error: InputError | None = None


class Extractor:
    def __init__(self, name: str) -> None:
        self._replicas = Replicas(devices=jax.local_devices())
        self._backbone: Backbone
        params: Params
        if name == DEMO_BACKBONE:
            self._backbone, params = DemoBackbone(), {}
        else:
            self._backbone, params = load_backbone(name)
        module = self._backbone.module(compute_dtype("auto"))
        mapped = self._replicas.map(module.apply, updates_state=False)
        self._run = functools.partial(mapped, self._replicas.place(params))

    def _inputs(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        for video in videos:
            try:
                for frames in frames_of_rows(video, step, self._backbone.offsets):
                    yield Piece(video, self._backbone.prepare(frames))
                yield Piece(video, None)
            except InputError as error:
                yield Piece(video, None, error)

    def _batch_size(self, row: np.ndarray) -> int:
        budget = BATCH_BYTES.get(jax.default_backend(), ACCELERATOR_BATCH_BYTES)
        return self._replicas.count * min(max(budget // row.nbytes, 1), 64)

    def _batches(self, pieces: Iterator[Piece]) -> Iterator[tuple[list[Piece], list[np.ndarray]]]:
        """Batches run across videos, so that short ones waste nothing."""
        batch: list[Piece] = []
        rows: list[np.ndarray] = []
        for piece in pieces:
            if piece.row is not None:
                if rows and (
                    len(rows) == self._batch_size(rows[0]) or rows[0].shape != piece.row.shape
                ):
                    yield batch, rows
                    batch, rows = [], []
                rows.append(piece.row)
            batch.append(piece)
        yield batch, rows

    def _start(self, rows: list[np.ndarray]) -> jax.Array | None:
        if not rows:
            return None
        padding = rows[:1] * (self._batch_size(rows[0]) - len(rows))
        return self._run(self._replicas.put(np.stack(rows + padding)))

    def pieces(self, videos: Sequence[Path], step: float) -> Iterator[Piece]:
        """The videos' rows of features, in order, in constant memory."""
        batches = self._batches(self._inputs(videos, step))
        for batch, result in prefetch((batch, self._start(rows)) for batch, rows in batches):
            features = itertools.chain.from_iterable(() if result is None else np.asarray(result))
            for piece in batch:
                yield piece if piece.row is None else piece._replace(row=next(features))

    def features(self, video: Path, step: float) -> np.ndarray:
        pieces = self.pieces([video], step)
        *rows, end = tqdm(pieces, video.name, unit="row", leave=False, disable=None, delay=2)
        if end.error:
            raise end.error
        return np.stack([piece.row for piece in rows if piece.row is not None])


@functools.lru_cache(maxsize=4)
def extractor(name: str) -> Extractor:
    return Extractor(name)


def extract(videos: Mapping[str, Path], extraction: Extraction, out: Path) -> list[InputError]:
    """Writes NAME.npy for each video that has none yet. Returns the errors of the broken ones."""
    existing = Extraction.beside(out)
    if existing != extraction and (taken := next(out.glob("*.npy"), None)):
        made = (
            f"of {existing.backbone}, a row every {existing.step:g} s"
            if existing
            else f"such as {taken.name}"
        )
        raise InputError(f"{out} holds other features, {made}. Choose another folder.")
    out.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / ".lock"):
        targets = {video: out / f"{name}.npy" for name, video in videos.items()}
        todo = [video for video, target in targets.items() if not _is_current(target, video)]
        if not todo:
            return []
        pieces = extractor(extraction.backbone).pieces(todo, extraction.step)
        write_json(out / RECIPE_FILE, extraction)
        logger.info(
            "Extracting %d of %d videos with %s.", len(todo), len(videos), extraction.backbone
        )
        errors = []
        with tqdm(total=len(todo), unit="video", leave=False, disable=None, miniters=0) as bar:
            for video in todo:
                if error := _write(pieces, targets[video], bar):
                    logger.warning("%s", error)
                    errors.append(error)
                bar.update()
        return errors


def _is_current(target: Path, video: Path) -> bool:
    # A file that was copied over the video may carry an old time, but its status changed now.
    return target.exists() and target.stat().st_mtime_ns >= video.stat().st_ctime_ns


def _write(pieces: Iterator[Piece], target: Path, bar: tqdm) -> InputError | None:
    """Streams the next video's rows into a .npy file, which appears only once it is whole."""
    partial = target.with_suffix(".partial")
    count, piece = 0, next(pieces)
    shape = () if piece.row is None else piece.row.shape
    with partial.open("wb") as file:
        _write_header(file, (0, *shape))
        while piece.row is not None:
            file.write(piece.row.astype("<f4").tobytes())
            count, piece = count + 1, next(pieces)
            bar.set_postfix_str(f"{target.stem}: {count} rows", refresh=False)
            bar.update(0)
        _write_header(file, (count, *shape))
    if piece.error:
        partial.unlink()
        target.unlink(missing_ok=True)  # it was of the video that this one replaced
    else:
        partial.replace(target)
    return piece.error


def _write_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    """NumPy pads a header so that its first axis can grow without moving the data."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )


def extract_to_cache(folder: Path, wanted: Sequence[str] | None, extraction: Extraction) -> Path:
    """The folder of features for the wanted videos, or for all that can be read.

    It has the name of the folder of videos.
    """
    out = cache_folder() / "extracted" / digest(str(folder.resolve()), extraction) / folder.name
    if wanted is None:
        videos = find_videos(folder)
        extract(videos, extraction, out)
        for file in out.glob("*.npy"):
            if file.stem not in videos:  # its video is gone
                file.unlink()
    elif errors := extract(locate_videos(folder, wanted), extraction, out):
        raise InputError(f"{errors[0]} Replace it, or take it out of the annotations.")
    return out


def locate_videos(folder: Path, wanted: Sequence[str]) -> dict[str, Path]:
    """The files of the wanted videos, in that order, by the files' names."""
    videos = find_videos(folder)
    names = [*map(VideoIds(videos).find, wanted)]
    if missing := [video for video, name in zip(wanted, names, strict=True) if name is None]:
        raise InputError(f"{folder} has no file for these videos: {first_few(missing)}.")
    return {name: videos[name] for name in names if name}
