"""Checks that times are in seconds, and that a duration is the whole video's."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from input_pipeline.annotations.records import Sentence
from whenwhat_core.errors import InputError
from whenwhat_core.io.limits import VIDEO_SECONDS, check_seconds

# Times that are over this many times their video's duration cannot be frame numbers.
_HIGHEST_FRAME_RATE = 125


class Timed(NamedTuple):
    """A span, or a boundary as a span of no length, in a video of known duration."""

    name: str
    video: str
    start: float
    end: float
    duration: float


def check_in_seconds(overrunning: Sequence[Timed], total: int, subject: object) -> None:
    """Refuses `total` spans if most lie far past their video's end. `subject` starts the message.

    Real sets have a few such spans, and some give a huge end to mean "until the video ends". Times
    in another unit differ from both: most ends are far out, and so are starts.
    """
    far = [span for span in overrunning if span.end > 2 * span.duration + 1]
    outside = [span for span in far if span.start > span.duration]
    if 2 * len(far) <= total or not outside:
        return
    cause = "look like milliseconds"
    if max(span.end / span.duration for span in far) <= _HIGHEST_FRAME_RATE:
        cause = "look like frame numbers or milliseconds, unless the durations are wrong"
    name, video, _, end, duration = outside[0]
    raise InputError(
        f"{subject}: {len(far):,} of {total:,} times lie far past the end of their video. "
        f"For one, {name} reaches {end:.10g} s, but {video} lasts {duration:g} s. They {cause}. "
        "Write them in seconds."
    )


def check_duration(seconds: float, video: object) -> None:
    """Refuses a duration over the limit, and says so if it would pass as milliseconds."""
    try:
        check_seconds(seconds, video)
    except InputError as error:
        if seconds > 1000 * VIDEO_SECONDS:
            raise
        raise InputError(f"{error} If those are milliseconds or frames, write seconds.") from None


def check_not_span_lengths(sentences: Iterable[Sentence], path: object) -> None:
    """For a form with a duration beside each span, where it is easily taken for the span's."""
    # A span from 0 may well be as long as its video, so only the later ones tell.
    later = [(s, *s.spans[0]) for s in sentences if s.duration and s.spans and s.spans[0][0] > 0]
    equal = [
        (s, start, end)
        for s, start, end in later
        if abs(end - start - (s.duration or 0)) <= min(1, start / 2)  # it may have been rounded
    ]
    if 2 * len(equal) > len(later):
        first, start, end = equal[0]
        raise InputError(
            f"{path}: `duration` holds each span's length, as {first.duration:g} s does for qid "
            f"{first.qid}, from {start:g} to {end:g} s. It must be the whole video's. Correct it, "
            "rename it or remove it."
        )


def check_durations(sentences: Iterable[Sentence], path: object) -> None:
    """Refuses a duration over the limit, and two durations for one video."""
    durations: dict[str, float] = {}
    for video, duration in ((s.video, s.duration) for s in sentences if s.duration):
        if video not in durations:
            check_duration(duration, f"{path}: the video {video}")
        if abs(durations.setdefault(video, duration) - duration) > 1:
            raise InputError(
                f"{path} gives the video {video} two durations, {durations[video]:g} and "
                f"{duration:g} s. A duration is the whole video's, not a span's."
            )
