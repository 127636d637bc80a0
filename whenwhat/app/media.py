"""What the page shows of a video file: whether a browser can play it, and thumbnails."""

import functools
import io
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from input_pipeline.video.clips import picture_at
from input_pipeline.video.containers import video_stream
from input_pipeline.video.timeline import JITTER, duration_of
from whenwhat_core.io.paths import version_of

_THUMBNAIL_SIDE = 360  # pixels, for a card on a dense screen
_MEDIA_TYPES = {"mov": "video/mp4", "matroska": "video/webm"}
# A browser that cannot show a picture says so, but sound that it cannot decode is only silent.
_PICTURE_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")
_SOUND_CODECS = ("aac", "mp3", "opus", "vorbis", "flac")


class Playback(NamedTuple):
    media_type: str | None  # None if the file must be converted to be played
    frame_seconds: float


def playback(path: Path) -> Playback:
    with video_stream(path) as stream:
        container = stream.container
        media_type = _MEDIA_TYPES.get(container.format.name.partition(",")[0])
        plays = (
            _codec(stream) in _PICTURE_CODECS
            and all(_codec(each) in _SOUND_CODECS for each in container.streams.audio[:1])
            and container.duration  # without which a browser cannot seek
            and abs(container.start_time or 0) < JITTER * 1e6  # a browser's clock starts there
        )
        return Playback(media_type if plays else None, 1 / float(stream.guessed_rate or 25))


def _codec(stream: Any) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else ""


def duration(path: Path) -> float:
    return _duration(path, version_of(path))


@functools.lru_cache(maxsize=256)
def _duration(path: Path, version: str) -> float:
    return duration_of(path)


def thumbnail(path: Path, seconds: float) -> bytes:
    """As JPEG."""
    return _thumbnail(path, version_of(path), seconds)


@functools.lru_cache(maxsize=1024)
def _thumbnail(path: Path, version: str, seconds: float) -> bytes:
    content = io.BytesIO()
    Image.fromarray(picture_at(path, seconds, _THUMBNAIL_SIDE)).save(content, "jpeg", quality=88)
    return content.getvalue()
