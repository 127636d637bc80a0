"""Video files: frames by the time at which they are shown, upright and with square pixels."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from input_pipeline.video.ids import VIDEO_SUFFIXES
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_seconds

# Containers round their timestamps, some to a millisecond.
ROUNDING = 1e-3
# Tags that are not UTF-8 must not keep a video from opening. Newer PyAV sees to that itself.
_ANY_TAGS: dict[str, Any] = {}
if int(av.__version__.partition(".")[0]) < 19:
    _ANY_TAGS["metadata_errors"] = "ignore"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith("._")


def find_videos(path: Path) -> dict[str, Path]:
    """A file, or the videos anywhere under a folder, by their names without the ending."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    files = (
        sorted(f for f in path.rglob("*") if is_video(f) and f.is_file())
        if path.is_dir()
        else [path]
    )
    if not files:
        raise InputError(f"{path} holds no videos ({', '.join(VIDEO_SUFFIXES)}).")
    seen: dict[str, Path] = {}
    for file in files:
        # Without case, since many file systems do not tell it apart.
        if (other := seen.setdefault(file.stem.casefold(), file)) != file:
            raise InputError(f"{other} and {file} would both be {file.stem}.npy. Rename one.")
    return {file.stem: file for file in files}


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    try:
        # As an open file, and with no protocols, so that no name or playlist is taken as a URL.
        options = {"protocol_whitelist": "none"}
        with (
            path.open("rb") as file,
            av.open(file, options=options, **_ANY_TAGS) as container,
        ):
            if not container.streams.video:
                raise InputError(f"{path} has no picture.")
            stream = container.streams.best("video")
            stream.codec_context.thread_type = "AUTO"
            yield stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path} cannot be read as a video: {error.strerror}.") from None


def _stated_duration(stream: Any) -> float | None:
    return float(stream.duration * stream.time_base) if stream.duration else None


def _seconds(stream: Any) -> float:
    return _stated_duration(stream) or (stream.container.duration or 1) / av.time_base


def duration_of(path: Path) -> float:
    """In seconds, from the header, without decoding."""
    with _video_stream(path) as stream:
        return _seconds(stream)


def _shown_frames(path: Path, stream: Any) -> Iterator[tuple[Any, float]]:
    """Each frame with the time at which it stops being shown, counted from the first frame."""
    interval = 1 / float(stream.guessed_rate or 25)
    shown, since, origin = None, -interval, None
    for frame in stream.container.decode(stream):
        origin = frame.time if origin is None else origin
        time = since + interval if frame.time is None else max(frame.time - origin, since)
        if shown is not None:
            yield shown, time
        shown, since = frame, time
    if shown is None:
        raise InputError(f"{path} has no frames.")
    end = since + (float(shown.duration * stream.time_base) or interval)
    stated = _stated_duration(stream)
    if stated and end < 0.95 * stated - 1:
        raise InputError(
            f"{path} is cut short: it should last {stated:.1f} s, but ends at {end:.1f} s."
        )
    yield shown, end


def _picture(frame: Any, stream: Any) -> np.ndarray:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def frames_of_rows(
    path: Path, step: float, offsets: Sequence[float], rows: Iterable[int] | None = None
) -> Iterator[list[np.ndarray]]:
    """For row i, the frames (uint8 RGB) that are on show at (i + offset) x step seconds.

    Gives every row that starts before the video ends, or else the `rows`, which must ascend.
    Only the frames of one row are ever held.
    """
    with _video_stream(path) as stream:
        check_seconds(_seconds(stream), path)
        frames = _shown_frames(path, stream)
        frame, until = next(frames)
        picture = None
        for row in itertools.count() if rows is None else rows:
            pictures = []
            for offset in offsets:
                while (row + offset) * step + ROUNDING >= until and (later := next(frames, None)):
                    (frame, until), picture = later, None
                if rows is None and row and offset == 0 and row * step + ROUNDING >= until:
                    return
                picture = _picture(frame, stream) if picture is None else picture
                pictures.append(picture)
            yield pictures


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
