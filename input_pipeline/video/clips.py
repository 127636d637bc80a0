"""Parts of a video as a player shows them, as H.264 and AAC: upright, in SDR, with sound."""

import contextlib
import io
import itertools
import math
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from input_pipeline.video.containers import video_stream
from input_pipeline.video.decoding import ROUNDING, Display
from input_pipeline.video.excerpts import Excerpt
from input_pipeline.video.frames import shown_frames
from input_pipeline.video.sound import RATE, Sound, layout_of
from whenwhat_core.errors import InputError

# A clip takes in the whole of its first and last frame, unless that adds more seconds than this.
_WHOLE_FRAME = 0.1
_LONGEST_FRAME = 2.0  # a frame that lasts longer is repeated
_TICK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1
_CLIP_QUALITY = {"crf": "18", "preset": "veryfast"}
_PREVIEW_QUALITY = {"crf": "23", "preset": "ultrafast", "tune": "zerolatency", "g": "30"}
_PREVIEW_SIDE = 480
_FRAGMENTS = {"movflags": "delay_moov+default_base_moof+frag_keyframe", "frag_duration": "500000"}


class _Shown(NamedTuple):
    """A picture, and the sound while it is on show."""

    start: float  # seconds into the clip
    end: float
    pixels: np.ndarray
    samples: np.ndarray | None
    rate: Fraction  # the video's usual frames a second


def picture_at(path: Path, seconds: float, short_side: int = 0) -> np.ndarray:
    """uint8 RGB: the frame on show at that time, or the last one."""
    with video_stream(path) as stream:
        for frame, until in shown_frames(Excerpt(path, stream, seconds)):  # noqa: B007
            if until > seconds + ROUNDING:
                break
        return Display(stream).picture(frame, short_side)


def _shown(
    path: Path, start: float, end: float, *, slack: float = 0.0, short_side: int = 0
) -> Generator[_Shown, None, None]:
    """From `start` to `end`, which may each move outward by `slack` to the edge of a frame."""
    with video_stream(path) as stream:
        excerpt, display = Excerpt(path, stream, start, with_sound=True), Display(stream)
        rate = Fraction(stream.guessed_rate or 25)
        since, zero, sound = 0.0, None, None
        for frame, until in shown_frames(excerpt):
            if until > max(start + ROUNDING, since):
                if zero is None:
                    zero = since = since if start - since < slack else start
                    sound = Sound(excerpt, zero) if excerpt.sound else None
                is_last = until >= end - ROUNDING
                until = until if until - end < slack else end
                pixels = display.picture(frame, short_side)
                times = np.linspace(since, until, math.ceil((until - since) / _LONGEST_FRAME) + 1)
                for first, last in itertools.pairwise(times.tolist()):
                    samples = sound.until(last) if sound else None
                    yield _Shown(first - zero, last - zero, pixels, samples, rate)
                if is_last:
                    return
            since = until
        if zero is None:
            raise InputError(f"{path} ends at {since:.2f} s, before {start:.2f} s.")


class _Encoder:
    def __init__(self, container: Any, first: _Shown, quality: dict[str, str]) -> None:
        self._container, self._scaler = container, VideoReformatter()
        self._picture = container.add_stream("libx264", first.rate, options=quality)
        self._picture.time_base = _TICK
        codec = self._picture.codec_context
        # Chroma is stored for each pair of pixels, so both sides must be even.
        codec.height, codec.width = (side + side % 2 for side in first.pixels.shape[:2])
        codec.pix_fmt, codec.time_base, codec.max_b_frames = "yuv420p", _TICK, 0
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self._lengths: dict[int, int] = {}  # in ticks, of the frames that the encoder still holds
        self._sound, self._samples = None, 0
        if first.samples is not None:
            self._sound = container.add_stream("aac", RATE, layout=layout_of(len(first.samples)))
            self._sound.codec_context.bit_rate = 96_000 * len(first.samples)

    def add(self, shown: _Shown) -> None:
        first, last = round(shown.start / _TICK), round(shown.end / _TICK)
        if last > first:
            frame = self._scaler.reformat(
                av.VideoFrame.from_ndarray(shown.pixels, format="rgb24"),
                self._picture.codec_context.width,
                self._picture.codec_context.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
            )
            frame.pts, frame.time_base, self._lengths[first] = first, _TICK, last - first
            self._encode_picture(frame)
        if self._sound and shown.samples is not None and shown.samples.size:
            sound = av.AudioFrame.from_ndarray(shown.samples, "fltp", layout_of(len(shown.samples)))
            sound.sample_rate, sound.time_base, sound.pts = RATE, Fraction(1, RATE), self._samples
            self._samples += sound.samples
            self._container.mux(self._sound.encode(sound))

    def finish(self) -> None:
        self._encode_picture(None)
        if self._sound:
            self._container.mux(self._sound.encode())

    def _encode_picture(self, frame: Any) -> None:
        for packet in self._picture.encode(frame):
            packet.duration = self._lengths.pop(packet.pts)
            self._container.mux(packet)


def write_clip(path: Path, start: float, end: float, out: IO[bytes]) -> None:
    """Writes, as MP4, exactly the frames that are on show from `start` up to `end` seconds."""
    if not 0 <= start < end - ROUNDING:
        raise InputError(f"A clip must end after it starts, not go from {start:g} to {end:g} s.")
    with contextlib.closing(_shown(path, start, end, slack=_WHOLE_FRAME)) as frames:
        first = next(frames)
        with av.open(out, "w", format="mp4") as container:
            encoder = _Encoder(container, first, _CLIP_QUALITY)
            for shown in itertools.chain([first], frames):
                encoder.add(shown)
            encoder.finish()


def preview(path: Path, start: float) -> tuple[str, Iterator[bytes]]:
    """A small fragmented MP4 of the rest of the video, made as it is read, and its media type."""
    frames = _shown(path, start, math.inf, short_side=_PREVIEW_SIDE)
    first = next(frames)

    def pieces() -> Iterator[bytes]:
        out = _Pipe()
        with contextlib.closing(frames):
            with av.open(out, "w", format="mp4", container_options=_FRAGMENTS) as container:
                encoder = _Encoder(container, first, _PREVIEW_QUALITY)
                for shown in itertools.chain([first], frames):
                    encoder.add(shown)
                    yield from out.take()
                encoder.finish()
            yield from out.take()

    codecs = "avc1.42C01F" if first.samples is None else "avc1.42C01F, mp4a.40.2"
    return f'video/mp4; codecs="{codecs}"', pieces()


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
