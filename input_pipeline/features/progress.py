"""How far an extraction has come, in seconds of video."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import humanize
from tqdm import tqdm

from whenwhat_core.io.printable import printable

logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    done_seconds: float  # of video
    total_seconds: float
    seconds_left: float | None  # of waiting; None until the speed is known
    video_name: str
    is_quick: bool = False  # whether this is the quick first pass

    def __str__(self) -> str:
        left = f", {humanize.naturaldelta(self.seconds_left)} left" if self.seconds_left else ""
        done = f"{self.done_seconds / 3600:.2f} of {self.total_seconds / 3600:.2f} h of video{left}"
        return f"First pass: {done}" if self.is_quick else done


Report = Callable[[Progress], None]


@contextlib.contextmanager
def progress_bar(instead: Report | None = None) -> Iterator[Report]:
    """On a terminal a bar, and in a log a line every minute, unless the caller has its own."""
    if instead:
        yield instead
        return
    form = "{percentage:3.0f}%|{bar:20}| {desc}"
    with tqdm(total=1, leave=False, disable=None, delay=1, miniters=0, bar_format=form) as bar:
        logged = time.monotonic()

        def report(progress: Progress) -> None:
            nonlocal logged
            bar.set_description_str(f"{progress}: {printable(progress.video_name)}", refresh=False)
            bar.update(progress.done_seconds / progress.total_seconds - bar.n)
            if bar.disable and time.monotonic() > logged + 60:
                logger.info("%s.", progress)
                logged = time.monotonic()

        yield report


class Meter:
    """Counts the rows of videos as they are extracted."""

    def __init__(
        self, seconds: Mapping[Path, float], step: float, report: Report, is_quick: bool = False
    ) -> None:
        """`seconds` has the duration that each video's header states, or 0."""
        self._step, self._report, self._is_quick = step, report, is_quick
        self._expected = dict(seconds)
        self._total, self._done = sum(self._expected.values()), 0.0
        self._unstated = {video for video, stated in seconds.items() if not stated}  # and not begun
        self._count = len(seconds)
        self._start = 0.0  # the time of the first row, before which the backbone was loading

    def add_row(self, video: Path) -> None:
        self._start = self._start or time.monotonic()
        self._total += max(self._step - self._expected[video], 0)
        self._expected[video] = max(self._expected[video] - self._step, 0)
        self._done += self._step
        spent = time.monotonic() - self._start
        self._unstated.discard(video)
        # One that states no duration, as a track does not, is taken to be as long as the others.
        total = self._total * self._count / (self._count - len(self._unstated))
        left = spent * (total / self._done - 1) if spent > 2 else None
        self._report(Progress(self._done, total, left, video.name, self._is_quick))

    def finish(self, video: Path) -> None:
        self._total -= self._expected.pop(video)
        self._unstated.discard(video)
