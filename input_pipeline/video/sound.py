"""An excerpt's sound as one run of samples on the player's clock, with silence in any gaps."""

import math
from typing import Any

import av
import numpy as np

from input_pipeline.video.excerpts import Excerpt

RATE = 48_000
# Timestamps that stray less than this many seconds from the count of samples are only rounded.
_DRIFT = 0.05


class Sound:
    """Mono stays mono, and all else becomes stereo."""

    def __init__(self, excerpt: Excerpt, start: float) -> None:
        self._excerpt, self._start = excerpt, start
        self._channels = 1 if excerpt.sound.codec_context.channels == 1 else 2
        self._resamplers: dict[tuple[Any, ...], av.AudioResampler] = {}  # a broadcast has several
        self._pending = np.zeros((self._channels, 0), np.float32)
        self._taken, self._is_running = 0, False

    def until(self, end: float) -> np.ndarray:
        """float32 [channels, samples], from where the last call ended."""
        for packet in self._excerpt.sound_before(end + 2 * _DRIFT):
            try:
                frames = packet.decode()
            except av.FFmpegError:  # damage leaves a gap
                continue
            for frame in frames:
                self._add(frame)
        count = max(round((end - self._start) * RATE) - self._taken, 0)
        samples, self._pending = self._pending[:, :count], self._pending[:, count:]
        self._taken += count
        self._is_running &= samples.shape[1] == count
        return np.pad(samples, ((0, 0), (0, count - samples.shape[1])))

    def _add(self, frame: Any) -> None:
        time = self._excerpt.sound_seconds(frame.pts) - self._start
        gap = time - (self._taken + self._pending.shape[1]) / RATE
        is_in_step = not math.isfinite(gap) or (self._is_running and abs(gap) < _DRIFT)
        shift = 0 if is_in_step else round(gap * RATE)
        samples = np.pad(self._resampled(frame), ((0, 0), (max(shift, 0), 0)))[:, max(-shift, 0) :]
        self._pending = np.concatenate([self._pending, samples], axis=1)
        self._is_running = samples.size > 0

    def _resampled(self, frame: Any) -> np.ndarray:
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if form not in self._resamplers:
            self._resamplers[form] = av.AudioResampler("fltp", layout_of(self._channels), RATE)
        frame.pts = None
        parts = [part.to_ndarray() for part in self._resamplers[form].resample(frame)]
        return np.concatenate([self._pending[:, :0], *parts], axis=1)


def layout_of(channels: int) -> str:
    return "mono" if channels == 1 else "stereo"
