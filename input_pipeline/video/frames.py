"""Decoding a video's packets into frames with their times, going on past damage."""

import bisect
from collections.abc import Iterator
from typing import Any

import av

from input_pipeline.video.thinning import Thinning
from input_pipeline.video.timeline import Timeline
from input_pipeline.video.truncation import ends_in_zeros
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_seconds

# When the packets end, each of the decoder's threads may still hold an error.
_MOST_THREADS = 64


def shown_frames(timeline: Timeline, every: float = 0.0) -> Iterator[tuple[Any, float]]:
    """Each frame with the time at which the next one replaces it.

    The first frame also stands for the time before it, and the last good one for lost frames.
    With `every`, frames may be left out as long as there is one about every so many seconds.
    """
    shown, since, damaged = None, 0.0, False
    for frame, time in _timed_frames(timeline, every):
        if frame is None:
            damaged = True
            continue
        if time is None:
            time = 0.0 if shown is None else since + timeline.interval
        time = max(time, since)
        check_seconds(time, timeline.path)
        damaged = damaged or (not every and timeline.skipped_between(since, time))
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


def _timed_frames(timeline: Timeline, every: float) -> Iterator[tuple[Any, float | None]]:
    """Frames with their times, where they have any. A frame of None stands for an error."""
    unused: list[int] = []  # timestamps, ascending, that no frame has taken yet
    thinning = Thinning(timeline, every)

    def decode(packet: Any) -> list[tuple[Any, float | None]] | None:
        try:
            frames = timeline.stream.decode(packet)
        except av.EOFError:
            return []
        except av.FFmpegError:
            return None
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
    for packet in thinning.packets() if every else timeline.packets():
        if packet is None:
            yield from drain()
            continue
        if timeline.decoding_order and packet.pts is not None:
            bisect.insort(unused, packet.pts)
        frames = decode(packet)
        count, errors = count + 1, errors + (frames is None)
        yield from [(None, None)] if frames is None else frames
    yield from drain()
    if 2 * errors > count and not ends_in_zeros(timeline.path):  # which is told as cut short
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
