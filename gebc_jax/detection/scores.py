"""Scoring the times of boundaries, as generic event boundary detection does."""

from collections.abc import Iterable, Sequence

Times = Sequence[float]  # of one video's boundaries, in seconds


def matches(found: Times, truth: Times, tolerance: float) -> int:
    """The most pairs within `tolerance` seconds that can be made, with no time in two."""
    waiting, count = sorted(truth, reverse=True), 0
    for time in sorted(found):
        while waiting and waiting[-1] < time - tolerance:
            waiting.pop()
        if waiting and waiting[-1] <= time + tolerance:
            waiting.pop()
            count += 1
    return count


def boundary_f1(found: Iterable[Times], truth: Iterable[Times], tolerance: float) -> float:
    """In percent, over all the videos' boundaries together."""
    videos = list(zip(found, truth, strict=True))
    paired = sum(matches(ours, theirs, tolerance) for ours, theirs in videos)
    return 200 * paired / max(sum(len(ours) + len(theirs) for ours, theirs in videos), 1)
