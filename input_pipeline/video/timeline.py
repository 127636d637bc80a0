"""Reading a video's packets with the times at which a player shows them, without decoding."""

import bisect
import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from input_pipeline.audit import warn_once
from input_pipeline.video.containers import video_stream
from input_pipeline.video.damage import Damage, check_size, cut_short, ends_in_zeros
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_seconds

# Seconds. Encoders delay the picture against the sound, and cameras jitter, by less than this.
JITTER = 0.1
# In a container that allows discontinuities, a longer gap in every stream is one, as in FFmpeg.
LONGEST_GAP = 10.0
# A whole file may end this many seconds before the duration in its header.
DURATION_SLACK = 1.0
# These containers store times in the order of decoding, which B-frames make differ from display.
_DECODING_ORDER_FORMATS = ("avi", "asf")
# These demuxers skip damage without an error. It shows as a gap in time, together with more bytes
# between two packets than the container's headers take.
_HEADER_BYTES = {"matroska,webm": 128, "flv": 128, "nut": 128, "mpegts": 1024, "asf": 4096}
# A packet's duration where FFmpeg could not tell the frame rate.
_UNKNOWN_LENGTH = 1e-3
_MOST_READ_ERRORS = 1000
# These containers have an index, and a clock that does not restart. Others are read from the start.
_SEEKABLE_FORMATS = ("mov", "matroska", "avi")
# Decoding starts this much early, for B-frames and for sound that depends on the packet before.
_LEAD_SECONDS, _LEAD_FRAMES = 0.5, 4
# A file may store its sound up to this many seconds later than the picture of the same time.
_INTERLEAVING = 5.0


@dataclasses.dataclass
class _Track:
    """How far one stream has been read, in seconds on the container's clock."""

    time_base: tuple[int, int]  # the seconds in a tick of its timestamps, as a fraction
    interval: float  # assumed for a packet that states no duration
    shift: int = 0  # ticks added to its timestamps, so that they keep rising after a restart
    last: float | None = None  # the time of the packet that was read last
    latest: float = -math.inf  # the greatest time so far; with B-frames, not always the last
    end: float = 0.0

    def seconds(self, ticks: int) -> float:
        # Rounded only once: at 29.97 frames a second, the last bit decides which frame a row gets.
        return ticks * self.time_base[0] / self.time_base[1]


class Timeline:
    """One pass over a video's packets.

    The player's clock reads zero where the container starts. It keeps rising where the file's own
    timestamps restart, as they do in recordings that were joined.
    """

    def __init__(self, path: Path, stream: Any) -> None:
        self.path, self.stream, self._container = path, stream, stream.container
        form = self._container.format
        self.decoding_order = form.name in _DECODING_ORDER_FORMATS
        self._header_bytes = _HEADER_BYTES.get(form.name, math.inf)
        self._discontinuous = bool(form.flags & av.format.Flags.ts_discont.value)
        self.interval = 1 / float(stream.guessed_rate or 25)
        # In a time-lapse, the reordering of B-frames alone makes timestamps jump by many seconds.
        self._longest_gap = max(LONGEST_GAP, 20 * self.interval)
        self._tracks = {
            each.index: _Track(
                (each.time_base.numerator, each.time_base.denominator),
                self.interval if each is stream else 0.0,
            )
            for each in self._container.streams
            if each.time_base
        }
        self._video = self._tracks[stream.index]
        start = self._container.start_time
        self._start: float | None = None if start is None else start / av.time_base
        self._origin: float | None = None
        self.damage = Damage(path)
        self._last_packet_is_partial = False
        self._bytes_read = 0
        self._skips: list[float] = []  # the times at which the demuxer passed over bytes

        # Where timestamps may restart or are absent, FFmpeg's duration is only a guess.
        guessed = self._discontinuous or form.flags & av.format.Flags.no_timestamps.value
        self._stated = 0.0 if guessed else _stated_duration(self._container)
        self._size_is_right = check_size(path)
        check_seconds(self._stated - (self._start or 0.0), path)

    @property
    def now(self) -> float:
        """How far the picture has been read, on the player's clock."""
        return 0.0 if self._origin is None else max(self._video.end - self._origin, 0.0)

    def seconds(self, timestamp: int) -> float:
        """The player's time for a timestamp of one of the `packets`."""
        return self._video.seconds(timestamp) - (self._origin or 0.0)

    def duration(self) -> float:
        """The time at which the picture ends. Reads the packets, since headers may not know."""
        for _ in self.packets():
            pass
        if self._origin is None:
            raise InputError(f"{self.path} has no frames.")
        self.check_ending()
        return self.now

    def skipped_between(self, start: float, end: float) -> bool:
        """Whether a gap between two frames is damage, rather than a variable frame rate."""
        if end - start < 1.5 * self.interval:
            return False
        index = bisect.bisect_left(self._skips, start - 1)
        return index < len(self._skips) and self._skips[index] <= end + 1

    def _demuxed(self) -> Iterator[Any]:
        """The packets of every stream, going on past those that cannot be read."""
        for _ in range(_MOST_READ_ERRORS):
            try:
                # PyAV ends with an empty packet for each stream. We stop before those, because it
                # fails there if a stream first appeared in the middle of the file.
                yield from itertools.takewhile(
                    lambda packet: packet.size or packet.pts is not None, self._container.demux()
                )
                return
            except (av.InvalidDataError, av.error.BlockingIOError):
                self.damage.note(self.now, self.now)
        raise InputError(f"{self.path} is too damaged to be read.")

    def packets(self) -> Iterator[Any]:
        """The picture's packets, with timestamps that keep rising after a restart."""
        for packet in self._demuxed():
            self._follow_bytes(packet)
            track = self._tracks.get(packet.stream_index)
            if track is self._video and self.decoding_order:
                packet.pts = packet.dts
            if track and not packet.is_discard:  # an edit list hides discarded packets
                self._advance(track, packet)
                self._start = track.last if self._start is None else self._start
            if track is self._video and packet.size:  # an empty one repeats the last frame
                if self._origin is None and not packet.is_discard:
                    self._origin = self._find_origin(track.last or 0.0)
                yield packet

    def _follow_bytes(self, packet: Any) -> None:
        self._last_packet_is_partial = packet.is_corrupt
        position = self._bytes_read if packet.pos is None else packet.pos
        if self._bytes_read and position > self._bytes_read + self._header_bytes:
            bisect.insort(self._skips, self.now)
        self._bytes_read = max(self._bytes_read, position + packet.size)

    def _advance(self, track: _Track, packet: Any) -> None:
        length = track.seconds(packet.duration or 0) or track.interval
        if packet.pts is None:
            track.end += length
            return
        time = track.seconds(packet.pts + track.shift)
        if self._restarts(track, time, packet.is_keyframe):
            track.shift += round((track.end - time) / track.seconds(1))
            time = track.end
        packet.pts += track.shift
        if time >= track.latest:
            if length <= _UNKNOWN_LENGTH and track.last is not None:
                length = time - track.latest
            track.latest, track.end = time, time + length
        track.last = time

    def _restarts(self, track: _Track, time: float, is_keyframe: bool) -> bool:
        if track.last is None or (track is not self._video and not self._discontinuous):
            return False
        if is_keyframe and time < track.last - JITTER:  # only other frames may step back
            return True
        if not self._discontinuous or abs(time - track.last) <= self._longest_gap:
            return False
        reached = max(each.end for each in self._tracks.values() if each.last is not None)
        return time < track.last or time > reached + self._longest_gap

    def _find_origin(self, first_packet: float) -> float:
        """The timestamp at which the player's clock reads zero."""
        stated = self.stream.start_time
        picture = first_packet if stated is None else min(first_packet, self._video.seconds(stated))
        return picture if self._start is None or picture - self._start < JITTER else self._start

    def check_ending(self, readable_until: float | None = None) -> None:
        """Refuses a file whose streams all end early. Sound may well outlast the picture.

        `readable_until` is the time after which the packets turned out to hold nothing.
        """
        end = max(track.end for track in self._tracks.values())
        if readable_until is not None:
            end = (self._origin or 0.0) + readable_until
        end -= min(self._start or 0.0, 0.0)
        early = end < self._stated - DURATION_SLACK - self.interval
        cause = f"it should last {self._stated:.1f} s, but ends at {end:.1f} s"
        if early and (not self._size_is_right or ends_in_zeros(self.path)):
            raise cut_short(self.path, cause)
        if not self._size_is_right and self._last_packet_is_partial:
            raise cut_short(self.path, f"it ends in the middle of a packet, at {end:.1f} s")
        if early:  # no byte is missing, so the header may be what is wrong
            warn_once(f"{self.path} may be damaged: {cause}.")
        elif self._stops_reading_early():
            warn_once(f"{self.path} may be damaged: nothing after {self.now:.1f} s can be read.")

    def _stops_reading_early(self) -> bool:
        """Whether much of the file was not read, where that is not an index or other metadata."""
        unread = self.path.stat().st_size - self._bytes_read
        is_much = self._bytes_read > 0 and unread > max(self._bytes_read / 10, 4096)
        # FFmpeg finds the duration of a GIF or a fragmented MP4 by reading up to the damage.
        name = self._container.format.name
        is_measured = name == "gif" or (name.startswith("mov") and not self.stream.frames)
        return is_much and (is_measured or ends_in_zeros(self.path))


class Excerpt(Timeline):
    """A timeline whose packets begin at a keyframe shortly before `start`, on the same clock."""

    def __init__(self, path: Path, stream: Any, start: float, *, with_sound: bool = False) -> None:
        super().__init__(path, stream)
        self.sound: Any = _sound_stream(stream.container, path) if with_sound else None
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

    @property
    def sound_end(self) -> float:
        """How far the sound has been read, on the player's clock."""
        return self._tracks[self.sound.index].end - (self._origin or 0.0)

    def sound_seconds(self, timestamp: int | None) -> float:
        """The player's time for a timestamp of the sound; minus infinity for none."""
        if timestamp is None:
            return -math.inf
        return float(timestamp * self.sound.time_base) - (self._origin or 0.0)

    def _demuxed(self) -> Iterator[Any]:
        for packet in super()._demuxed():
            yield packet  # first, so that `Timeline.packets` corrects its timestamp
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
            # An index may hold decoding times. With a variable frame rate, those can be much
            # earlier than the display times, so the seek lands too late and is tried again.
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


def _sound_stream(container: Any, path: Path) -> Any:
    """The track that a player would choose or, if FFmpeg cannot decode that, the first that it can.

    A recent iPhone, for one, records spatial audio beside its AAC track.
    """
    if not container.streams.audio:
        return None
    for stream in (container.streams.best("audio"), *container.streams.audio):
        if stream is not None and stream.codec_context is not None:
            return stream
    warn_once(f"{path} has sound that FFmpeg cannot decode, which is taken for silence.")
    return None


def duration_of(path: Path) -> float:
    """The seconds from the video's start to the end of its picture, on the player's clock.

    Nothing is decoded. Of an MP4, Matroska or AVI file, only the first and last packets are read.
    """
    with video_stream(path) as stream:
        return Excerpt(path, stream, _stated_duration(stream.container)).duration()


def _stated_duration(container: Any) -> float:
    """The longest stream's duration. The container's own may count a stream's delay twice."""
    stated = [float(s.duration * s.time_base) for s in container.streams if s.duration]
    return max(stated, default=(container.duration or 0) / av.time_base)
