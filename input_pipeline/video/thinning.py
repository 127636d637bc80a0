"""The frames that a fast backbone does without: those not decoded, and those that are unchanged."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from av.video.frame import PictureType

from input_pipeline.video.timeline import Timeline

# The longest and the shortest time that is wanted between two decoded frames, in steps.
_LONGEST, _SHORTEST = 1.1, 0.5
# If a step has at least this many frames, those that no other frame refers to are skipped.
_DENSE = 10
# A quick pass takes a frame in each stretch of so many seconds.
QUICK_SECONDS = 8.0

# Pictures are compared by the means of blocks of these sizes, in pixels a side. Large blocks
# average noise away and show a faint change, and small ones show a small object or other text.
_BLOCK_SIDES = (16, 4, 2)
# A block is unchanged if it differs by no more than rounding and noise explain, and also by no
# more than a share of the picture's contrast. Normal noise stays within 8 median deviations.
_ROUNDING_LEVELS, _NOISE_DEVIATIONS, _CONTRAST_SHARE = 1.5, 8, 0.04
MOST_REPEATS = 9  # so at least every tenth row is computed from its own picture


class Thinning:
    """Skips the packets before a keyframe, if that keyframe comes soon enough to give the row.

    With a keyframe in every step, as phones and cameras record, only keyframes are decoded.
    """

    def __init__(self, timeline: Timeline, step: float) -> None:
        self._timeline, self._step = timeline, step
        self._pending: list[Any] = []  # packets that are read, and not yet given to the decoder
        self._decoded_until = -math.inf
        self._keyframes: set[int] = set()  # timestamps, until their frames have been seen
        # Counts the keyframes that were whole pictures. With intra refresh, only the first one is,
        # and then no packet can be skipped.
        self._whole: Counter[bool] = Counter()

    def note(self, frame: Any) -> None:
        """Must be called with each decoded frame."""
        if frame.pts in self._keyframes:
            self._keyframes.remove(frame.pts)
            self._whole[frame.pict_type == PictureType.I] += 1

    def packets(self) -> Iterator[Any]:
        """The packets to decode. At a None, the decoder must start afresh, as after seeking."""
        timeline, hidden_until = self._timeline, -math.inf
        for packet in timeline.packets():
            if not self._may_skip(packet):
                yield from self._release()
                yield packet
                continue
            time = timeline.seconds(packet.pts)
            if self._is_due(time, packet.is_keyframe):
                yield from self._release()
            if packet.is_keyframe:
                # In an open GOP, the frames that are shown before the keyframe refer to skipped
                # ones, so they are skipped too.
                hidden_until = time if self._pending else -math.inf
                yield from [None] if self._pending else []
                self._pending = [packet]
                if self._wants_keyframe(time):
                    yield from self._release()
            elif time >= hidden_until:
                self._pending.append(packet)
        if self._wants_ending():
            yield from self._release()

    def _may_skip(self, packet: Any) -> bool:
        return not (packet.pts is None or packet.is_discard or self._timeline.decoding_order)

    def _is_due(self, time: float, is_keyframe: bool) -> bool:
        """Whether the pending packets must be decoded, now that one of that time has come."""
        can_skip = self._whole[True] > 1 and not self._whole[False]
        return time - self._decoded_until > _LONGEST * self._step or (is_keyframe and not can_skip)

    def _wants_keyframe(self, time: float) -> bool:
        return time - self._decoded_until >= _SHORTEST * self._step

    def _wants_ending(self) -> bool:
        return True

    def _release(self) -> list[Any]:
        packets, self._pending = self._pending, []
        times = [self._timeline.seconds(packet.pts) for packet in packets]
        self._decoded_until = max([self._decoded_until, *times])
        self._keyframes |= {packet.pts for packet in packets if packet.is_keyframe}
        skip = "NONREF" if len(packets) >= _DENSE else "DEFAULT"
        self._timeline.stream.codec_context.skip_frame = skip
        return packets


class Skimming(Thinning):
    """Decodes the first keyframe of each step, and other frames only where two steps have none."""

    def _may_skip(self, packet: Any) -> bool:
        return not (packet.pts is None or packet.is_discard)

    def _is_due(self, time: float, is_keyframe: bool) -> bool:
        return not is_keyframe and time - self._decoded_until > 2 * self._step

    def _wants_keyframe(self, time: float) -> bool:
        return time // self._step * self._step > self._decoded_until

    def _wants_ending(self) -> bool:
        return self._decoded_until == -math.inf


def changed_pictures(pictures: Iterable[np.ndarray | None]) -> Iterator[np.ndarray | None]:
    """Each uint8 RGB picture, or None if the last one that was given can stand for it."""
    last, repeats = None, 0
    for picture in pictures:
        if picture is None:
            yield None
        elif last is None or repeats == MOST_REPEATS or _differs(picture, last):
            last, repeats = picture, 0
            yield picture
        else:
            repeats += 1
            yield None


def _differs(picture: np.ndarray, last: np.ndarray) -> bool:
    if picture.shape != last.shape:
        return True
    # The contrast leaves out the extremes, such as a lamp or a clock in a dark scene.
    darkest, brightest = np.percentile(last[::4, ::4], [5, 95])
    ceiling = _CONTRAST_SHARE * (brightest - darkest)
    difference = picture.astype(np.float32) - last
    for side in _BLOCK_SIDES:
        change = _block_means(difference, side)
        # The median absolute deviation measures noise, as long as most of the scene is still.
        noise = np.median(np.abs(change - np.median(change)))
        if np.abs(change).max() > min(_ROUNDING_LEVELS + _NOISE_DEVIATIONS * noise, ceiling):
            return True
    return False


def _block_means(pixels: np.ndarray, side: int) -> np.ndarray:
    """[height, width, 3] -> [blocks down, blocks across, 3], with zeros past the edges."""
    for axis in (0, 1):
        pixels = np.add.reduceat(pixels, np.arange(0, pixels.shape[axis], side), axis)
    return pixels / side**2
