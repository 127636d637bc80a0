"""Opening a file with FFmpeg, and telling whether it holds a video."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from input_pipeline.video.damage import check_size
from whenwhat_core.errors import InputError

_OPTIONS = {
    "protocol_whitelist": "none",  # so that a playlist cannot open a URL or another file
    "fflags": "+sortdts",  # reads an AVI by its index, so that damage does not shift its times
}
# FFmpeg can draw text files as if on a terminal.
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")
# Formats that hold a still or an animation. So do all whose names end in `_pipe`.
_IMAGE_FORMATS = ("gif", "apng", "image2", "ico", "mjpeg", "fits")
# HEIF and AVIF stills come in MP4's container.
_IMAGE_BRANDS = ("heic", "heix", "mif1", "avif")


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        # As an open file, so that FFmpeg does not take a name such as `http:a.mp4` for a URL.
        with path.open("rb") as file, av.open(file, options=_OPTIONS) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        with contextlib.suppress(OSError):
            check_size(path)  # if the file is cut short, that is the more useful message
        raise InputError(f"{path} cannot be read as a video: {error.strerror}.") from None


def _main_stream(container: Any, path: Path) -> Any:
    cover = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover]
    if not streams or container.format.name in _TEXT_FORMATS:
        raise InputError(f"{path} has no picture.")
    best = container.streams.best("video")
    stream = best if best in streams else streams[0]
    if stream.codec_context is None:
        raise InputError(f"{path} cannot be read as a video: FFmpeg has no decoder for it.")
    return stream


def _is_still(stream: Any, path: Path) -> bool:
    name = stream.container.format.name
    if name in _IMAGE_FORMATS or name.endswith("_pipe"):
        with _open(path) as container:  # a second time, because counting consumes the packets
            packets = (packet for packet in container.demux(video=0) if packet.size)
            return len([*itertools.islice(packets, 2)]) < 2
    return stream.container.metadata.get("major_brand") in _IMAGE_BRANDS and stream.frames <= 1


@contextlib.contextmanager
def video_stream(path: Path) -> Iterator[Any]:
    """The file's main video stream. FFmpeg's errors in the block become InputErrors."""
    with _open(path) as container:
        stream = _main_stream(container, path)
        if _is_still(stream, path):
            raise InputError(f"{path} is a still picture, not a video.")
        stream.codec_context.thread_type = "AUTO"
        yield stream


def opens_as_video(path: Path) -> bool:
    try:
        with video_stream(path):
            return True
    except InputError:
        return False
