"""What the readers of annotations return. A run stores a digest of these fields, in this order."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from input_pipeline.video.ids import unify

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
    """Where a file spells one video in several ways, maps the later spellings to the first."""
    order = list(dict.fromkeys(videos))
    same, first = unify(order), dict[str, str]()
    spellings = {video: first.setdefault(same[video], video) for video in order}
    return {video: name for video, name in spellings.items() if name != video}
