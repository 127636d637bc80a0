"""Decoding a video's sound on the player's clock."""

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from input_pipeline.audit import warn_once
from input_pipeline.video.containers import video_stream
from input_pipeline.video.timeline import Excerpt
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import check_seconds

# Sound whose timestamps are off by less than this many seconds is not cut or padded to fit them.
_TOLERANCE = 0.05
# This many bad packets of sound in a row cost a warning. A few are normal just after a seek.
_NOTICEABLE_ERRORS = 10
_PIECE = 5  # seconds


class NoSound(InputError):
    """A video has no sound, or none that can be decoded."""


class Sound:
    """An excerpt's sound from `start` on, as unbroken mono or stereo at one rate.

    FFmpeg's `aresample` filter keeps it in step with the picture: it drops samples and inserts
    silence wherever their count disagrees with their timestamps.
    """

    def __init__(self, excerpt: Excerpt, start: float, rate: int, layout: str) -> None:
        self._excerpt, self._start, self._rate = excerpt, start, rate
        self.has_decoded = False
        self.layout = layout
        self._queue = av.AudioFifo()
        self._graph: Any = None
        self._graph_input: tuple[str, str, int] | None = None
        self._graph_start = start  # the time of the first sample that the graph gives
        self._errors_in_a_row = 0

    def until(self, end: float) -> Any:
        """An AudioFrame with the samples since the last call, or None if there are none."""
        for packet in self._excerpt.sound_before(end + 2 * _TOLERANCE):
            try:
                for frame in packet.decode():
                    self._resample(frame)
                    self.has_decoded = True
                self._errors_in_a_row = 0
            except av.FFmpegError:  # the packet becomes silence
                self._errors_in_a_row += 1
            if self._errors_in_a_row == _NOTICEABLE_ERRORS:
                warn_once(f"{self._excerpt.path} has damaged sound, which is taken for silence.")
        count = round((end - self._start) * self._rate) - self._queue.samples_read
        if count > self._queue.samples:  # the sound has not begun, has paused or has ended
            zeros = np.zeros((av.AudioLayout(self.layout).nb_channels, count - self._queue.samples))
            silence = av.AudioFrame.from_ndarray(zeros.astype(np.float32), "fltp", self.layout)
            self._enqueue(silence)
            self._graph_input = None
        return self._queue.read(count) if count > 0 else None

    def _resample(self, frame: Any) -> None:
        queued_until = self._start + self._queue.samples_written / self._rate
        form = frame.format.name, frame.layout.name, frame.sample_rate
        if form != self._graph_input:  # a broadcast may switch between stereo and surround
            self._graph, self._graph_input = self._new_graph(*form), form
            self._graph_start = queued_until
        if frame.pts is not None:
            time = self._excerpt.sound_seconds(frame.pts)
            if time + frame.samples / frame.sample_rate < queued_until - _TOLERANCE:
                return
            frame.pts = round((time - self._graph_start) * frame.sample_rate)
        for resampled in filtered(self._graph, frame):
            self._enqueue(resampled)

    def _new_graph(self, sample_format: str, layout: str, rate: int) -> Any:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(None, rate, sample_format, layout, time_base=Fraction(1, rate)),
            graph.add("aresample", f"async=1:first_pts=0:min_hard_comp={_TOLERANCE}"),
            graph.add("aformat", f"f=fltp:r={self._rate}:cl={self.layout}"),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _enqueue(self, frame: Any) -> None:
        frame.sample_rate, frame.time_base = self._rate, Fraction(1, self._rate)
        frame.pts = self._queue.samples_written
        self._queue.write(frame)


def filtered(graph: Any, frame: Any) -> Iterator[Any]:
    """Gives a filter graph one frame, or None at the end, and yields the frames that are ready."""
    graph.push(frame)
    with contextlib.suppress(av.error.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()


def mono_samples(path: Path, rate: int) -> Iterator[np.ndarray]:
    """All of a video's sound from time zero, as float32 pieces of a few seconds."""
    with video_stream(path) as stream:
        excerpt = Excerpt(path, stream, 0.0, with_sound=True)
        if excerpt.sound is None:
            raise NoSound(f"{path} has no sound.")
        sound, pictures = Sound(excerpt, 0.0, rate, "mono"), excerpt.packets()
        shown = 0.0
        for end in itertools.count(_PIECE, _PIECE):
            check_seconds(end - _PIECE, path)
            # The picture's packets are taken too, since they would pile up in memory.
            while shown < end and (packet := next(pictures, None)) is not None:
                shown = (
                    shown + excerpt.interval if packet.pts is None else excerpt.seconds(packet.pts)
                )
            yield sound.until(end).to_ndarray()[0]
            if shown < end and end >= excerpt.sound_end:
                break
        if not sound.has_decoded:
            raise NoSound(f"{path} has no sound that can be decoded.")
