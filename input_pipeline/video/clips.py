"""Writing video: clips and the app's previews as upright, progressive SDR in H.264 and AAC."""

import contextlib
import io
import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from input_pipeline.video.containers import video_stream
from input_pipeline.video.decoding import ROUNDING, Display, shown_frames
from input_pipeline.video.footage import read_footage
from input_pipeline.video.sound import Sound, filtered
from input_pipeline.video.timeline import Excerpt
from whenwhat_core.errors import InputError

# A clip takes in the whole of its first and last frame, unless that adds more seconds than this.
_WHOLE_FRAME = 0.1
_LONGEST_FRAME = 2.0  # a frame that lasts longer is repeated
_TICK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1
_CLIP_QUALITY = {"crf": "18", "preset": "veryfast"}
_PREVIEW_QUALITY = {"crf": "23", "preset": "ultrafast", "tune": "zerolatency"}
_PREVIEW_SIDE = 480
# Each fragment starts with a keyframe. Firefox may otherwise drop the frames up to the next one.
_FRAGMENTS = {"movflags": "delay_moov+default_base_moof+frag_keyframe"}
_SAMPLE_RATE = 48_000
_LAYOUTS = None, "mono", "stereo"  # by the number of channels


class _Segment(NamedTuple):
    """One picture of the output, with the sound that plays while it is shown."""

    start: float  # seconds into the clip
    end: float
    pixels: np.ndarray
    sound: Any  # an AudioFrame, or None if there are no samples
    frame_rate: Fraction  # the video's usual one
    layout: str | None  # "mono" or "stereo", or None if the clip has no sound


def write_clip(path: Path, start: float, end: float, out: IO[bytes]) -> None:
    """Writes, as MP4, exactly the frames that are on show from `start` up to `end` seconds."""
    _write_whole(_clip(path, start, end), out)


def write_joined(spans: Sequence[tuple[Path, float, float]], out: IO[bytes]) -> None:
    """Writes clips end to end as one MP4, in which each keeps its own frames and their timing.

    It has the size of the largest, and black bars around those of another shape.
    """
    files = [*map(read_footage, dict.fromkeys(path for path, _, _ in spans))]
    size = max(((each.width, each.height) for each in files), key=math.prod)
    rate, channels = max(each.rate for each in files), max(each.channels for each in files)

    def joined() -> Generator[_Segment, None, None]:
        length = 0.0
        for path, start, end in spans:
            zero = length
            for each in _clip(path, start, end, channels):
                pixels, length = _fitted(each.pixels, size), zero + each.end
                yield each._replace(
                    start=zero + each.start, end=length, pixels=pixels, frame_rate=rate
                )

    _write_whole(joined(), out)


def _clip(
    path: Path, start: float, end: float, channels: int = 0
) -> Generator[_Segment, None, None]:
    if not 0 <= start < end - ROUNDING:
        raise InputError(f"A clip must end after it starts, not go from {start:g} to {end:g} s.")
    return _segments(path, start, end, slack=_WHOLE_FRAME, channels=channels)


def _write_whole(segments: Generator[_Segment, None, None], out: IO[bytes]) -> None:
    for _ in _write(next(segments), segments, out, _CLIP_QUALITY, {}):
        pass


def _fitted(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[1::-1] == size:
        return pixels
    return np.asarray(ImageOps.pad(Image.fromarray(pixels), size))


def preview(path: Path, start: float) -> tuple[str, Iterator[bytes]]:
    """A media type, and a small fragmented MP4 of the rest of the video, made as it is read."""
    segments = _segments(path, start, math.inf, short_side=_PREVIEW_SIDE)
    first, out = next(segments), _Pipe()
    quality = _PREVIEW_QUALITY | {"g": str(math.ceil(first.frame_rate / 2))}  # half a second
    steps = _write(first, segments, out, quality, _FRAGMENTS)
    codecs = "avc1.42C01F, mp4a.40.2" if first.layout else "avc1.42C01F"
    return f'video/mp4; codecs="{codecs}"', (piece for _ in steps for piece in out.take())


def picture_at(path: Path, seconds: float, short_side: int = 0) -> np.ndarray:
    """uint8 RGB: the frame on show at that time, or the last one."""
    with video_stream(path) as stream:
        for frame, until in _deinterlaced(shown_frames(Excerpt(path, stream, seconds))):  # noqa: B007
            if until > seconds + ROUNDING:
                break
        return Display(stream).picture(frame, short_side)


def write_video(path: Path, frames: np.ndarray, fps: float) -> None:
    """Writes generated frames, uint8 [time, height, width, 3], as H.264."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(fps), options={"crf": "12", "preset": "veryfast"}
        )
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def _segments(
    path: Path,
    start: float,
    end: float,
    *,
    slack: float = 0.0,
    short_side: int = 0,
    channels: int = 0,
) -> Generator[_Segment, None, None]:
    """From `start` to `end`, which may each move outward by `slack` to the edge of a frame.

    The sound has that many `channels`, or else the file's own number, but never more than two.
    """
    with video_stream(path) as stream:
        excerpt, display = Excerpt(path, stream, start, with_sound=True), Display(stream)
        rate = Fraction(stream.guessed_rate or 25)
        channels = channels or (excerpt.sound.codec_context.channels if excerpt.sound else 0)
        layout = _LAYOUTS[min(channels, 2)]
        since, zero, sound = 0.0, None, None
        for frame, until in _deinterlaced(shown_frames(excerpt)):
            if until > max(start + ROUNDING, since):
                if zero is None:
                    zero = since = since if start - since < slack else start
                    sound = Sound(excerpt, zero, _SAMPLE_RATE, layout) if layout else None
                is_last = until >= end - ROUNDING
                until = until if until - end < slack else end
                pixels = display.picture(frame, short_side)
                times = np.linspace(since, until, math.ceil((until - since) / _LONGEST_FRAME) + 1)
                for first, last in itertools.pairwise(times.tolist()):
                    samples = sound.until(last) if sound else None
                    yield _Segment(first - zero, last - zero, pixels, samples, rate, layout)
                if is_last:
                    return
            since = until
        if zero is None:
            raise InputError(f"{path} ends at {since:.2f} s, before {start:.2f} s.")


def _deinterlaced(frames: Iterator[tuple[Any, float]]) -> Iterator[tuple[Any, float]]:
    """Replaces each frame that is flagged as interlaced by one progressive frame."""

    def form(timed: tuple[Any, float]) -> tuple[bool, int, int, str]:
        frame = timed[0]
        return frame.interlaced_frame, frame.width, frame.height, frame.format.name

    for (is_interlaced, width, height, pixel_format), run in itertools.groupby(frames, form):
        if not is_interlaced:
            yield from run
            continue
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(None, width, height, pixel_format, time_base=_TICK),
            graph.add("bwdif", "mode=send_frame"),
            graph.add("buffersink"),
        ).configure()
        times = deque[float]()  # the filter gives each frame only once it has seen the next
        for frame, until in itertools.chain(run, [(None, math.inf)]):
            times.append(until)
            yield from ((whole, times.popleft()) for whole in filtered(graph, frame))


def _write(
    first: _Segment,
    rest: Generator[_Segment, None, None],
    out: Any,
    quality: dict[str, str],
    container_options: dict[str, str],
) -> Iterator[None]:
    """Writes the segments as MP4, and pauses after each so that the output can be streamed."""
    with (
        contextlib.closing(rest),
        av.open(out, "w", format="mp4", container_options=container_options) as container,
    ):
        encoder = _Encoder(container, first, quality)
        for segment in itertools.chain([first], rest):
            encoder.add(segment)
            yield
        encoder.finish()
    yield


class _Encoder:
    """The first segment gives the size, the frame rate and the channels."""

    def __init__(self, container: Any, first: _Segment, quality: dict[str, str]) -> None:
        self._container, self._scaler = container, VideoReformatter()
        self._picture = container.add_stream("libx264", first.frame_rate, options=quality)
        self._picture.time_base = _TICK
        codec = self._picture.codec_context
        # Chroma is stored for each pair of pixels, so both sides must be even.
        codec.height, codec.width = (side + side % 2 for side in first.pixels.shape[:2])
        codec.pix_fmt, codec.time_base, codec.max_b_frames = "yuv420p", _TICK, 0
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self._lengths: dict[int, int] = {}  # in ticks, of the frames that the encoder still holds
        self._sound, self._samples = None, 0
        if first.layout:
            self._sound = container.add_stream("aac", _SAMPLE_RATE, layout=first.layout)
            self._sound.codec_context.bit_rate = 96_000 * self._sound.codec_context.channels

    def add(self, segment: _Segment) -> None:
        first, last = round(segment.start / _TICK), round(segment.end / _TICK)
        if last > first:
            frame = self._scaler.reformat(
                av.VideoFrame.from_ndarray(segment.pixels, format="rgb24"),
                self._picture.codec_context.width,
                self._picture.codec_context.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
            )
            frame.pts, frame.time_base, self._lengths[first] = first, _TICK, last - first
            self._encode_picture(frame)
        if self._sound and segment.sound:
            segment.sound.pts, self._samples = self._samples, self._samples + segment.sound.samples
            self._container.mux(self._sound.encode(segment.sound))

    def finish(self) -> None:
        self._encode_picture(None)
        if self._sound:
            self._container.mux(self._sound.encode())

    def _encode_picture(self, frame: Any) -> None:
        for packet in self._picture.encode(frame):
            packet.duration = self._lengths.pop(packet.pts)
            self._container.mux(packet)


class _Pipe(io.RawIOBase):
    """Holds what has been written until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces
