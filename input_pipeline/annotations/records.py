"""What the readers of annotations return. A run stores a digest of these fields, in this order."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import msgspec

from input_pipeline.video.ids import VideoIds

# The bounds also keep out NaN and infinity.
Seconds = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
Duration = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Span = tuple[Seconds, Seconds]

FIELDS = ("subject", "status_before", "status_after")  # the three captions of a boundary


class Sentence(msgspec.Struct, frozen=True):
    qid: int | str
    video: str
    text: str
    spans: tuple[Span, ...]  # when it happens, in seconds; none if it is unlabelled
    duration: float | None  # of the video, if known
    # QVHighlights' two-second clips that are relevant, each with every annotator's rating.
    ratings: tuple[tuple[int, tuple[int, ...]], ...] = ()
    whole_minutes: bool = False  # its file's times all end in :00; see `EXCEL_CLOCK`


class Boundary(msgspec.Struct, frozen=True):
    id: str
    video: str
    time: float  # seconds, as are the previous and the next boundary
    previous: float
    next: float
    label: str | None
    captions: tuple[str, str, str] | None  # by `FIELDS`
    duration: float | None  # of the video, if known
    whole_minutes: bool = False  # its file's times all end in :00; see `EXCEL_CLOCK`


def other_spellings(videos: Iterable[str]) -> dict[str, str]:
    """Where a file has both `clip` and `clip.mp4`, maps the later spelling to the earlier one.

    `clip.mp4` and `clip.avi` are two videos, and beside both, `clip` is matched to neither.
    """
    order = {video: index for index, video in enumerate(dict.fromkeys(videos))}
    stems = {
        video: stem
        for video in order
        if (stem := video.rpartition(".")[0]) in order and VideoIds([video]).find(stem)
    }
    endings = Counter(stems.values())
    pairs = (sorted(pair, key=order.__getitem__) for pair in stems.items() if endings[pair[1]] == 1)
    return {later: earlier for earlier, later in pairs}
