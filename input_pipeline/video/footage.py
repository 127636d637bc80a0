"""What an editor needs to know of a video file: its frames, timecode, size and sound."""

import math
import re
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from input_pipeline.video.containers import video_stream
from input_pipeline.video.decoding import ROUNDING, Display, shown_frames
from input_pipeline.video.timeline import Excerpt, duration_of
from whenwhat_core.errors import InputError

_NTSC = Fraction(1000, 1001)
_TIMECODE = re.compile(r"(\d+):(\d+):(\d+)([:;.])(\d+)")


class Footage(NamedTuple):
    path: Path
    rate: Fraction  # frames a second
    start: float  # of the picture, on the player's clock
    end: float
    width: int  # upright, in square pixels
    height: int
    channels: int  # of sound
    timecode: int  # the first frame's, as a count of frames
    drop_frame: bool

    def frames(self, start: float = 0.0, end: float = math.inf) -> range:
        """The frames on show from `start` up to `end` seconds, where the file's first is 0."""
        if start >= self.end - ROUNDING:
            raise InputError(f"{self.path} ends at {self.end:.2f} s, before {start:.2f} s.")

        def place(seconds: float) -> float:
            # Rounded, because at 29.97 one second and ROUNDING fall exactly on a frame's edge.
            return round((seconds - self.start) * self.rate, 6)

        first = max(math.floor(place(start + ROUNDING)), 0)
        stop = math.ceil(place(min(end, self.end) - ROUNDING))
        return range(first, max(stop, first + 1))


def read_footage(path: Path) -> Footage:
    end = duration_of(path)
    with video_stream(path) as stream:
        excerpt = Excerpt(path, stream, 0.0, with_sound=True)
        frame, _ = next(shown_frames(excerpt))
        start = 0.0 if frame.pts is None else excerpt.seconds(frame.pts)
        height, width, _ = Display(stream).picture(frame).shape
        channels = excerpt.sound.codec_context.channels if excerpt.sound else 0
        rate = _exact(Fraction(stream.guessed_rate or 25))
        return Footage(path, rate, start, end, width, height, channels, *_timecode(stream, rate))


def _exact(rate: Fraction) -> Fraction:
    """Some files state 30000/1001 as 2997/100."""
    ntsc = math.ceil(rate) * _NTSC
    return ntsc if math.isclose(rate, ntsc, rel_tol=1e-5) else rate


def _timecode(stream: Any, rate: Fraction) -> tuple[int, bool]:
    """The frames since midnight at which the file starts, and whether they are drop-frame."""
    owners = stream, stream.container, *stream.container.streams.data
    stated = (v for each in owners for k, v in each.metadata.items() if k.lower() == "timecode")
    if not (match := _TIMECODE.fullmatch(next(stated, ""))):
        return 0, False
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    minutes, nominal = 60 * hours + minutes, round(rate)
    drops = match[4] != ":" and rate in (30 * _NTSC, 60 * _NTSC)
    # Drop-frame timecode skips 2 numbers (4 at 59.94) in every minute but each tenth.
    skipped = nominal // 15 * (minutes - minutes // 10) if drops else 0
    return (60 * minutes + seconds) * nominal + frames - skipped, drops
