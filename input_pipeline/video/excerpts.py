"""Reading a video from any time on, with its sound, and decoding little of what comes before."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.video.timeline import Timeline

# These containers have an index, and a clock that does not restart. Others are read from the start.
_SEEKABLE_FORMATS = ("mov", "matroska", "avi")
# Decoding starts this much early, for B-frames and for sound that depends on the packet before.
_LEAD_SECONDS, _LEAD_FRAMES = 0.5, 4
# Sound is looked for until the picture has been read this many seconds beyond it.
_INTERLEAVING = 5.0


def _sound_stream(container: Any) -> Any:
    """The one that a player would choose, or None if there is none that can be decoded."""
    stream = container.streams.best("audio")
    return stream if stream is not None and stream.codec_context is not None else None


class Excerpt(Timeline):
    """A timeline whose packets begin at a keyframe shortly before `start`, on the same clock."""

    def __init__(self, path: Path, stream: Any, start: float, *, with_sound: bool = False) -> None:
        super().__init__(path, stream)
        self.sound: Any = _sound_stream(stream.container) if with_sound else None
        self._from = start - max(_LEAD_SECONDS, _LEAD_FRAMES * self.interval)
        self._reader = super().packets()
        self._picture_packets, self._sound_packets = deque[Any](), deque[Any]()

    def packets(self) -> Iterator[Any]:
        while self._origin is None and self._read():
            pass
        if self._from > 0 and self._container.format.name.startswith(_SEEKABLE_FORMATS):
            self._seek()
        self._read_to_start()
        while self._picture_packets or self._read():
            yield self._picture_packets.popleft()

    def sound_before(self, end: float) -> Iterator[Any]:
        """The sound's packets that start before that time, and have not been taken yet."""
        while True:
            while not self._sound_packets and self.now < end + _INTERLEAVING and self._read():
                pass
            if not self._sound_packets or self.sound_seconds(self._sound_packets[0].pts) >= end:
                return
            yield self._sound_packets.popleft()

    def sound_seconds(self, timestamp: int | None) -> float:
        """The player's time for a timestamp of the sound; minus infinity for none."""
        if timestamp is None:
            return -math.inf
        return float(timestamp * self.sound.time_base) - (self._origin or 0.0)

    def _demuxed(self) -> Iterator[Any]:
        for packet in super()._demuxed():
            yield packet  # which puts its timestamp on the clock
            if self.sound is not None and packet.stream_index == self.sound.index and packet.size:
                self._sound_packets.append(packet)

    def _read(self) -> bool:
        """Queues a packet of the picture, and the sound before it. False at the end."""
        if (packet := next(self._reader, None)) is not None:
            self._picture_packets.append(packet)
        return packet is not None

    def _seek(self) -> None:
        target = self._from
        while True:
            timestamp = int((max(target, 0) + (self._origin or 0)) / self.stream.time_base)
            self._container.seek(timestamp, stream=self.stream)
            landed = next(self._container.demux(self.stream))
            time = landed.dts if self.decoding_order else landed.pts
            if target <= 0 or (time is not None and self.seconds(time) <= self._from):
                break
            # An index may hold times of decoding, which a variable frame rate puts far ahead.
            target -= max(self._from - target, 1.0)
        self._container.seek(timestamp, stream=self.stream)
        self._picture_packets.clear()
        self._sound_packets.clear()

    def _read_to_start(self) -> None:
        """Drops what lies before the last keyframe from which `start` can be decoded."""
        pictures, sounds = self._picture_packets, self._sound_packets
        if pictures and pictures[0].pts is None:  # a raw stream, whose frames must be counted
            return
        while self.now <= self._from and self._read():
            packet = pictures[-1]
            has_time = packet.pts is not None
            if packet.is_keyframe and has_time and self.seconds(packet.pts) <= self._from:
                pictures.clear()
                pictures.append(packet)
            while sounds and self.sound_seconds(sounds[0].pts) < self._from:
                sounds.popleft()
