"""Reading a config's splits, and holding out training videos where there is no val file."""

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from input_pipeline import audit
from input_pipeline.annotations.source import split_part
from input_pipeline.config import SPLITS, DataConfig
from input_pipeline.features.collection import resolve_ids
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.training.scores import FEWEST_VIDEOS

# Left out of an id before it is hashed, so that a data set's forms all hold out the same videos.
# Runs of format 1 find their held-out videos by this, so it must not change.
_NOT_HASHED = re.compile(r"^v_|(_\d{6}_\d{6})?(?i:\.(avi|m4v|mkv|mov|mp4|mpeg|mpg|webm|wmv))?$")


class Record(Protocol):
    """An annotation: a sentence or a boundary."""

    @property
    def video(self) -> str: ...

    @property
    def duration(self) -> float | None: ...


def videos_of(records: Sequence[Record]) -> list[str]:
    return sorted({record.video for record in records})


def missing_files(data: DataConfig, settings: Collection[str] | None = None) -> list[str]:
    """A message for each missing file of the given settings or, by default, of all of them."""
    return [
        f"data.{name}: {path} does not exist"
        for name, paths in data.paths().items()
        for path in paths
        if (settings is None or name in settings) and not split_part(path)[0].exists()
    ]


def require_files(data: DataConfig, required: tuple[str, ...]) -> None:
    """Names every missing file at once, and says where they are published."""
    problems = [f"data.{name} is not set" for name in required if not getattr(data, name)]
    if problems := problems + missing_files(data):
        lines = "".join(f"\n  {problem}" for problem in problems)
        raise InputError(
            f"Data is missing:{lines}\nPut the files in place, or say where they are, as in "
            f"--config.data.features=PATH.\n{data.published}".strip()
        )


def read_splits[R: Record](
    data: DataConfig, read: Callable[[Path], list[R]], names: Sequence[str] = SPLITS
) -> dict[str, list[R]]:
    """The records of each named split that has a file."""
    return {name: read(path) for name in names for path in data.paths()[name]}


def _identities(data: DataConfig, *groups: Collection[str]) -> dict[str, str]:
    """For each id, a name that all spellings of its video share."""
    paths = [path for kind in data.feature_kinds() for path in data.paths()[kind] if path.exists()]
    return resolve_ids(paths, sorted(set().union(*groups)))


def choose_held_out(
    records: Sequence[Record],
    data: DataConfig,
    held_out: Collection[str] = (),
    trained_on: Collection[str] = (),
) -> list[str]:
    """The `data.held_out` share of the videos, whatever the seed and the file's order.

    Where weights come from another run, the videos that it `held_out` come first, and those that
    it was `trained_on` are not taken.
    """
    spellings = videos_of(records)
    same = _identities(data, spellings, held_out, trained_on)
    videos = list({same[video]: video for video in spellings}.values())
    if len(videos) < 2:
        raise InputError(f"{data.train} has one video, so none can be held out. Set data.val.")
    count = round((data.held_out or 0.1) * len(videos))
    if not data.held_out and len(videos) >= 4 * FEWEST_VIDEOS:
        count = max(count, FEWEST_VIDEOS)
    count = min(max(count, 1), len(videos) - 1)
    first, seen = ({same[video] for video in each} for each in (held_out, trained_on))
    if not (unseen := [video for video in videos if same[video] not in seen]):
        raise InputError(
            f"train.init_from was trained on every video of {data.train}, so none can be held "
            "out. Set data.val."
        )
    unseen.sort(key=lambda video: (same[video] not in first, digest(_NOT_HASHED.sub("", video))))
    return unseen[:count]


def hold_out[R: Record](
    splits: Mapping[str, Sequence[R]], videos: Collection[str], data: DataConfig
) -> dict[str, list[R]]:
    """Moves those videos' records from train to val. A split that is left empty is dropped."""
    same = _identities(data, videos_of(splits["train"]), videos)
    chosen = {same[video] for video in videos}
    divided: dict[str, list[R]] = {"train": [], "val": []}
    for record in splits["train"]:
        divided["val" if same[record.video] in chosen else "train"].append(record)
    divided |= {name: [*records] for name, records in splits.items() if name != "train"}
    return {name: records for name, records in divided.items() if records}


def note_shared_videos(videos: Mapping[str, Collection[str]], data: DataConfig) -> None:
    """Notes the videos that two splits share. `videos` maps each split to its videos."""
    same = _identities(data, *videos.values())
    for first, second in itertools.combinations(videos, 2):
        seen = {same[video] for video in videos[first]}
        shared = [video for video in videos[second] if same[video] in seen]
        audit.note(f"videos that are in both {first} and {second}", shared)


def describe(splits: Mapping[str, Sequence[Record]], data: DataConfig) -> list[str]:
    return [
        f"{split}: {len(records):,} annotations of {len(videos_of(records)):,} videos"
        + (", held out from train" if split == "val" and not data.val else "")
        for split, records in splits.items()
    ]
