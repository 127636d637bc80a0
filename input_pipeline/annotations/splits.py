"""Reading a config's splits, and holding out training videos where there is no val file."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from input_pipeline import audit
from input_pipeline.config import SPLITS, DataConfig
from input_pipeline.video.ids import bare
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest


class Record(Protocol):
    @property
    def video(self) -> str: ...


R = TypeVar("R", bound=Record)


def videos_of(records: list[R]) -> list[str]:
    return sorted({record.video for record in records})


def require_files(data: DataConfig, required: tuple[str, ...]) -> None:
    """Names every missing file at once, and says where they are published."""
    problems = [f"data.{name} is not set" for name in required if not getattr(data, name)]
    for name, paths in data.paths().items():
        problems += [f"data.{name}: {path} does not exist" for path in paths if not path.exists()]
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems)
        raise InputError(
            f"Data is missing:{lines}\nPut the files in place, or say where they are, as in "
            f"--config.data.features=PATH.\n{data.published}".strip()
        )


def read_split(split: str, data: DataConfig, read: Callable[[Path], list[R]]) -> list[R]:
    """A split's records; none if it has no file."""
    if split == "test" or data.val:
        return [record for path in data.paths()[split] for record in read(path)]
    records = read(data.paths()["train"][0])
    videos = videos_of(records)
    if len(videos) < 2:
        raise InputError(f"{data.train} has one video, so none can be held out. Set data.val.")
    # By a hash of the id, so that the seed, the file's order and its form change nothing.
    count = min(max(1, round(data.held_out * len(videos))), len(videos) - 1)
    held_out = set(sorted(videos, key=lambda video: digest(bare(video)))[:count])
    return [record for record in records if (record.video in held_out) == (split == "val")]


def read_splits(data: DataConfig, read: Callable[[Path], list[R]]) -> dict[str, list[R]]:
    """The splits that have records."""
    splits = {split: records for split in SPLITS if (records := read_split(split, data, read))}
    for first, second in itertools.combinations(splits, 2):
        seen = {bare(video) for video in videos_of(splits[first])}
        shared = [video for video in videos_of(splits[second]) if bare(video) in seen]
        audit.note(f"videos that are in both {first} and {second}", shared)
    return splits


def describe(splits: dict[str, list[R]], data: DataConfig) -> list[str]:
    return [
        f"{split}: {len(records):,} annotations of {len(videos_of(records)):,} videos"
        + (", held out from train" if split == "val" and not data.val else "")
        for split, records in splits.items()
    ]
