"""Decoding a video's frames as a player shows them: at its times, upright, with square pixels."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from input_pipeline.video.colour import to_rgb
from input_pipeline.video.containers import video_stream
from input_pipeline.video.damage import ends_in_zeros
from input_pipeline.video.thinning import QUICK_SECONDS, Skimming, Thinning
from input_pipeline.video.timeline import Timeline
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_seconds

# Containers round their timestamps, some to a millisecond.
ROUNDING = 1e-3
# When the packets end, each of the decoder's threads may still hold an error.
_MOST_THREADS = 64


def frames_of_rows(
    path: Path,
    step: float,
    offsets: Sequence[float],
    rows: Iterable[int] | None = None,
    *,
    rough: int = 0,
    quick: bool = False,
) -> Iterator[list[np.ndarray]]:
    """For row i, the frames (uint8 RGB) that are on show at (i + offset) x step seconds.

    Gives every row that starts before the picture ends, or else the `rows`, which must ascend.
    Only the frames of one row are ever held. `rough` saves most of the decoding: a frame may then
    be up to a step older, and is only good enough for shrinking to `rough` pixels a side. It
    is a keyframe if there was one in that step. With `quick` too, a frame stays for about
    `QUICK_SECONDS`, as the same array, and damage is not reported.
    """
    with video_stream(path) as stream:
        timeline, display = Timeline(path, stream), Display(stream)
        if rough:
            stream.codec_context.options = {"skip_loop_filter": "all"}
        if quick:
            every = max(step, QUICK_SECONDS)
            frames = _first_of_each(shown_frames(timeline, Skimming(timeline, every)), every)
        else:
            frames = shown_frames(timeline, Thinning(timeline, step) if rough else None)
        frame, until = next(frames)
        picture = None
        for row in itertools.count() if rows is None else rows:
            pictures = []
            for offset in offsets:
                keyframe = None
                while (row + offset) * step + ROUNDING >= until and (later := next(frames, None)):
                    (frame, until), picture = later, None
                    keyframe = frame if rough and frame.key_frame else keyframe
                if rows is None and row and offset >= 0 and row * step + ROUNDING >= until:
                    break
                if keyframe not in (None, frame):  # which a quick pass may have computed already
                    pictures.append(display.picture(keyframe, 2 * rough))
                    continue
                picture = display.picture(frame, 2 * rough) if picture is None else picture
                pictures.append(picture)
            if len(pictures) < len(offsets):  # the video ended before this row
                break
            yield pictures
        if not quick:
            timeline.damage.warn()


def _first_of_each(
    frames: Iterator[tuple[Any, float]], seconds: float
) -> Iterator[tuple[Any, float]]:
    """Of `shown_frames`, the first that appears in each stretch of so many seconds."""
    (shown, until), stretch = next(frames), 0.0
    for frame, end in frames:
        if until // seconds > stretch:
            yield shown, until
            shown, stretch = frame, until // seconds
        until = end
    yield shown, until


def count_rows(duration: float, step: float) -> int:
    return max(math.ceil((duration - ROUNDING) / step), 1)


class Display:
    """Turns one stream's decoded frames into upright RGB pictures with square pixels."""

    def __init__(self, stream: Any) -> None:
        self._pixel_aspect = stream.sample_aspect_ratio or 1
        self._scaler = VideoReformatter()
        self._matrices: dict[int, np.ndarray] = {}

    def _matrix(self, frame: Any) -> np.ndarray:
        """[[a, b], [c, d]], which shows the pixel (x, y) at (a x + c y, b x + d y)."""
        # Reading side data keeps a frame alive until garbage is collected, so it is done rarely.
        if frame.rotation not in self._matrices:
            stated = frame.side_data.get("DISPLAYMATRIX")
            matrix = np.eye(3) if stated is None else np.frombuffer(bytes(stated), np.int32)
            self._matrices[frame.rotation] = matrix.reshape(3, 3)[:2, :2]
        return self._matrices[frame.rotation]

    def picture(self, frame: Any, short_side: int = 0) -> np.ndarray:
        """At its own size, or shrunk until its short side is `short_side`."""
        (a, b), (c, d) = self._matrix(frame)
        size = frame.width * self._pixel_aspect, frame.height
        scale = min(short_side / min(size), 1) if short_side else 1
        pixels = to_rgb(frame, self._scaler, *(max(round(side * scale), 1) for side in size))
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def shown_frames(
    timeline: Timeline, thinning: Thinning | None = None
) -> Iterator[tuple[Any, float]]:
    """Each frame with the time at which the next one replaces it.

    The first frame is shown from time zero, and the last good frame stays where frames are lost.
    `thinning` chooses the packets that are decoded.
    """
    shown, since, damaged = None, 0.0, False
    for frame, time in _timed_frames(timeline, thinning):
        if frame is None:
            damaged = True
            continue
        if time is None:
            time = 0.0 if shown is None else since + timeline.interval
        time = max(time, since)
        check_seconds(time, timeline.path)
        damaged = damaged or (not thinning and timeline.skipped_between(since, time))
        if damaged or frame.is_corrupt:
            timeline.damage.note(since if damaged else time, time)
        if shown is not None:
            yield shown, time
        shown, since = frame, time
        damaged = (damaged or frame.is_corrupt) and not frame.key_frame  # errors propagate
    if shown is None:
        raise InputError(f"{timeline.path} has no frames that can be decoded.")
    end = since + (float((shown.duration or 0) * timeline.stream.time_base) or timeline.interval)
    timeline.check_ending(end if damaged and ends_in_zeros(timeline.path) else None)
    end = max(end, timeline.now)
    if damaged:
        timeline.damage.note(since, end)
    yield shown, end


def _timed_frames(
    timeline: Timeline, thinning: Thinning | None
) -> Iterator[tuple[Any, float | None]]:
    """Frames with their times, where they have any. A frame of None stands for an error."""
    unused: list[int] = []  # timestamps, ascending, that no frame has taken yet

    def decode(packet: Any) -> list[tuple[Any, float | None]] | None:
        try:
            frames = timeline.stream.decode(packet)
        except av.EOFError:
            return []
        except av.FFmpegError:
            return None
        if thinning:
            for frame in frames:
                thinning.note(frame)
        return [(frame, _time_of(frame, timeline, unused)) for frame in frames]

    def drain() -> Iterator[tuple[Any, float | None]]:
        for _ in range(_MOST_THREADS):
            if (frames := decode(None)) == []:
                break
            yield from frames or [(None, None)]
        timeline.stream.codec_context.flush_buffers()

    count = errors = 0
    for packet in thinning.packets() if thinning else timeline.packets():
        if packet is None:
            yield from drain()
            continue
        if timeline.decoding_order and packet.pts is not None:
            bisect.insort(unused, packet.pts)
        frames = decode(packet)
        count, errors = count + 1, errors + (frames is None)
        yield from [(None, None)] if frames is None else frames
    yield from drain()
    # A file that ends in zeros is reported as cut short instead, by `Timeline.check_ending`.
    if 2 * errors > count and not ends_in_zeros(timeline.path):
        raise InputError(
            f"{timeline.path} is too damaged: {errors:,} of its {count:,} frames do not decode."
        )


def _time_of(frame: Any, timeline: Timeline, unused: list[int]) -> float | None:
    if frame.pts is None:
        return None
    if not unused:
        return timeline.seconds(frame.pts)
    # Frames leave the decoder in the order of display, so each takes the earliest timestamp that
    # is left. Those further back than B-frames can explain were of frames that got lost.
    depth = 0 if frame.key_frame else timeline.stream.codec_context.reorder_depth
    lost = bisect.bisect_left(unused, frame.pts, hi=len(unused) - 1) - depth
    del unused[: max(lost, 0)]
    return timeline.seconds(unused.pop(0))
