"""Choosing the packets to decode where about one frame in every step will do."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from av.video.frame import PictureType

from input_pipeline.video.timeline import Timeline

# The longest and the shortest time that is wanted between two decoded frames, in steps.
_LONGEST, _SHORTEST = 1.1, 0.5
# If a step has at least this many frames, those that no other frame refers to are skipped.
_DENSE = 10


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
            if packet.pts is None or packet.is_discard or timeline.decoding_order:
                yield from self._release()
                yield packet
                continue
            time = timeline.seconds(packet.pts)
            can_skip = self._whole[True] > 1 and not self._whole[False]
            is_due = time - self._decoded_until > _LONGEST * self._step
            if is_due or (packet.is_keyframe and not can_skip):
                yield from self._release()
            if packet.is_keyframe:
                # In an open GOP, the frames that are shown before the keyframe refer to skipped
                # ones, so they are skipped too.
                hidden_until = time if self._pending else -math.inf
                yield from [None] if self._pending else []
                self._pending = [packet]
                if time - self._decoded_until >= _SHORTEST * self._step:
                    yield from self._release()
            elif time >= hidden_until:
                self._pending.append(packet)
        yield from self._release()

    def _release(self) -> list[Any]:
        packets, self._pending = self._pending, []
        times = [self._timeline.seconds(packet.pts) for packet in packets]
        self._decoded_until = max([self._decoded_until, *times])
        self._keyframes |= {packet.pts for packet in packets if packet.is_keyframe}
        skip = "NONREF" if len(packets) >= _DENSE else "DEFAULT"
        self._timeline.stream.codec_context.skip_frame = skip
        return packets
