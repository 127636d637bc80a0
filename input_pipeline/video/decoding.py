"""A video's frames as a player shows them: at its times, upright and with square pixels."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from input_pipeline.video.colour import to_rgb
from input_pipeline.video.containers import video_stream
from input_pipeline.video.frames import shown_frames
from input_pipeline.video.timeline import Timeline

# Containers round their timestamps, some to a millisecond.
ROUNDING = 1e-3


def duration_of(path: Path) -> float:
    """The seconds from the video's start to the end of its picture, without decoding."""
    with video_stream(path) as stream:
        return Timeline(path, stream).duration()


class Display:
    """Turns one stream's frames into pictures."""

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


def frames_of_rows(
    path: Path,
    step: float,
    offsets: Sequence[float],
    rows: Iterable[int] | None = None,
    *,
    rough: int = 0,
) -> Iterator[list[np.ndarray]]:
    """For row i, the frames (uint8 RGB) that are on show at (i + offset) x step seconds.

    Gives every row that starts before the picture ends, or else the `rows`, which must ascend.
    Only the frames of one row are ever held. `rough` saves most of the decoding: a frame may then
    be up to a step older, and is only good enough for shrinking to `rough` pixels a side.
    """
    with video_stream(path) as stream:
        timeline, display = Timeline(path, stream), Display(stream)
        if rough:
            stream.codec_context.options = {"skip_loop_filter": "all"}
        frames = shown_frames(timeline, step if rough else 0.0)
        frame, until = next(frames)
        picture = None
        for row in itertools.count() if rows is None else rows:
            pictures = []
            for offset in offsets:
                while (row + offset) * step + ROUNDING >= until and (later := next(frames, None)):
                    (frame, until), picture = later, None
                if rows is None and row and offset >= 0 and row * step + ROUNDING >= until:
                    break
                picture = display.picture(frame, 2 * rough) if picture is None else picture
                pictures.append(picture)
            if len(pictures) < len(offsets):  # the video ended before this row
                break
            yield pictures
        timeline.damage.warn()


def count_rows(duration: float, step: float) -> int:
    return max(math.ceil((duration - ROUNDING) / step), 1)


def write_video(path: Path, frames: np.ndarray, fps: float) -> None:
    """uint8 [time, height, width, 3] as H.264, which browsers play."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(fps), options={"crf": "12", "preset": "veryfast"}
        )
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
