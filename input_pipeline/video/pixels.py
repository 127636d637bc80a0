"""Videos whose rows are pictures, decoded when a batch needs them, for fine-tuning a backbone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from input_pipeline.video.decoding import count_rows, frames_of_rows
from input_pipeline.video.timeline import duration_of
from whenwhat_core.backbones.base import Backbone


class PixelRows:
    """Reads like an array with a row for each step of a video."""

    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path, backbone: Backbone, step: float) -> None:
        self._path, self._backbone, self._step = path, backbone, step
        self.shape = (count_rows(duration_of(path), step), *backbone.blank_input().shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(rows, return_inverse=True)
        frames = frames_of_rows(self._path, self._step, self._backbone.offsets, distinct.tolist())
        pixels = np.array([self._backbone.prepare(row) for row in frames], self.dtype)
        return pixels.reshape(-1, *self.shape[1:])[places]


class PixelStore:
    """Has the interface of a store of prepared features, but gives each video's pictures."""

    def __init__(self, videos: Sequence[PixelRows]) -> None:
        self._videos = videos
        self.lengths = self.source_rows = np.array([len(video) for video in self._videos])

    def __getitem__(self, video: int) -> PixelRows:
        return self._videos[video]
