"""Cutting a stream of sound into the windows that a speech model hears, leaving out its pauses.

Lengths are in frames of 20 ms. A pause is where the sound is silent or steady, as a hum is.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from whenwhat_core.backbones.whisper import FRAME, SAMPLE_RATE

FRAME_SECONDS = FRAME / SAMPLE_RATE
_BANDS = np.array([200, 600, 1200, 2400, 4800]) * FRAME // SAMPLE_RATE  # their edges, from hertz
_SYLLABLE, _SURROUNDINGS = 5, 100
# Decibels. Speech rises above the background in some band, and is not far below what surrounds it.
_RISE, _RANGE, _SILENCE = 6, 40, -80
_MARGIN = 12  # of a pause, kept on each side of a sound
# Left out of a pause at most, on each side. What is left of a long one keeps sentences apart.
_MOST_SKIPPED = 50
_CLEAR = 5  # a cut this far from any sound splits no word
_TIME_ERROR = 25  # of the model's timestamps


class Window(NamedTuple):
    samples: np.ndarray
    frames: np.ndarray  # the place of each of its frames in the whole sound
    clearance: np.ndarray  # the distance from each to the nearest that is not in a pause
    # It ends in the middle of a sound, so the next window starts with its last few seconds.
    is_cut: bool

    @property
    def span(self) -> tuple[float, float]:
        """In seconds."""
        return float(self.frames[0] * FRAME_SECONDS), float((self.frames[-1] + 1) * FRAME_SECONDS)

    def seconds(self, start: int, end: int) -> tuple[float, float]:
        """The times of a segment's frames in the whole sound, without the pauses at its edges."""
        first, last = self._nearest_pause(start), self._nearest_pause(end)
        if not len(heard := self.frames[first:last][self.clearance[first:last] == 0]):
            heard = self.frames[min(start, len(self.frames) - 1) : end + 1]
        return float(heard[0] * FRAME_SECONDS), float((heard[-1] + 1) * FRAME_SECONDS)

    def divided(self, start: int, end: int, shares: np.ndarray) -> list[int]:
        """The frames by which those shares of a segment's sound have passed."""
        heard = np.cumsum([0, *(self.clearance[start:end] == 0)])
        return (start + np.searchsorted(heard, shares * heard[-1])).tolist()

    def _nearest_pause(self, frame: int) -> int:
        places = np.flatnonzero(self.clearance >= _CLEAR)
        near = places[abs(places - frame) <= _TIME_ERROR]
        return int(near[abs(near - frame).argmin()]) if len(near) else frame


def _is_heard(frames: np.ndarray) -> np.ndarray:
    """[frames, FRAME] -> [frames]: False in pauses."""
    spectrum = abs(fft.rfft(frames * np.hanning(FRAME).astype(np.float32), norm="forward")) ** 2
    power = np.add.reduceat(spectrum, _BANDS, 1)[:, :-1]
    power = ndimage.convolve1d(power, np.full(_SYLLABLE, 1 / _SYLLABLE), 0)
    level = 10 * np.log10(power + 1e-12)
    background = ndimage.minimum_filter1d(level, _SURROUNDINGS, 0)
    loudest = ndimage.maximum_filter1d(level.max(1), _SURROUNDINGS)[:, None]
    return (level > np.maximum(background + _RISE, (loudest - _RANGE).clip(_SILENCE))).any(1)


def _first_window(frames: np.ndarray, size: int, is_all: bool) -> tuple[Window | None, int]:
    """The window that the frames start with, if any, and the frame from which to go on."""
    heard = np.flatnonzero(is_heard := _is_heard(frames)).tolist()
    if not len(heard):
        return None, len(frames) - (0 if is_all else _MARGIN)
    if heard[0] > size // 4 and not is_all:  # too little may be left to fill a window
        return None, heard[0] - _MARGIN
    clearance = ndimage.distance_transform_cdt(~is_heard)
    kept = np.arange(max(heard[0] - _MARGIN, 0), min(heard[-1] + _MARGIN + 1, len(frames)))
    kept = kept[(clearance[kept] <= _MARGIN) | (clearance[kept] > _MARGIN + _MOST_SKIPPED)]
    is_cut, following = False, len(frames)
    if len(kept) > size or not is_all:
        kept = kept[:size]
        # From the end backwards, so that the latest of the long pauses is chosen.
        choices = clearance[kept[::-1][: len(kept) // 4 + 1]].clip(max=_MARGIN)
        if not (is_cut := bool(choices.max() < _CLEAR)):
            kept = kept[: len(kept) - choices.argmax()]
        following = kept[-1 - is_cut * len(kept) // 10] + 1
    return Window(frames[kept].ravel(), kept, clearance[kept], is_cut), following


def windows(pieces: Iterable[np.ndarray], size: int) -> Iterator[tuple[Window | None, float]]:
    """Windows of up to `size` frames, from pieces of whole frames, in constant memory.

    Each comes with the seconds of sound that it settles. In place of a long pause comes None.
    """
    pieces, frames, offset, is_all = iter(pieces), np.zeros((0, FRAME), np.float32), 0, False
    while True:
        held = [frames]
        while not is_all and sum(map(len, held)) < 1.5 * size:
            if not (is_all := (piece := next(pieces, None)) is None):
                held.append(np.nan_to_num(piece, posinf=0, neginf=0).reshape(-1, FRAME))
        if not len(frames := np.concatenate(held)):
            return
        window, used = _first_window(frames, size, is_all)
        yield window and window._replace(frames=window.frames + offset), used * FRAME_SECONDS
        frames, offset = frames[used:], offset + used
