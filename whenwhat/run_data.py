"""A run's splits: drawn when it begins, recorded in its folder, and checked on each later use."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from input_pipeline import audit
from input_pipeline.annotations.splits import (
    Record,
    choose_held_out,
    hold_out,
    read_splits,
    videos_of,
)
from input_pipeline.config import SPLITS, DataConfig
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.runs.folder import DataRecord, RunFolder

if TYPE_CHECKING:  # which imports JAX
    from input_pipeline.experiment import Experiment

Splits = Mapping[str, Sequence[Record]]
Reader = Callable[[Path, DataConfig], list[Any]]  # such as `Experiment.read`


class AnnotationsChanged(InputError):
    """The train or val annotations are not those that the run began with."""


def digest_of_training(splits: Splits) -> str:
    return digest(splits.get("train", []), splits.get("val", []))


def digest_of_test(splits: Splits) -> str:
    return digest(splits.get("test", []))


def record_of(splits: Splits, data: DataConfig, earlier: DataRecord) -> DataRecord:
    trained_on = sorted({*earlier.trained_on, *videos_of(splits["train"])})
    return DataRecord(trained_on, [] if data.val else videos_of(splits.get("val", [])))


def _drawn(splits: Splits, data: DataConfig, earlier: DataRecord) -> tuple[Splits, DataRecord]:
    if not data.val:
        chosen = choose_held_out(splits["train"], data, earlier.held_out, earlier.trained_on)
        splits = hold_out(splits, chosen, data)
    return splits, record_of(splits, data, earlier)


def with_val(
    kind: "type[Experiment]", splits: Splits, data: DataConfig, init_from: RunFolder | None
) -> tuple[Splits, DataRecord]:
    """For a run that begins. Its val has no video that the run `init_from` was trained on."""
    earlier = DataRecord()
    if init_from:
        try:
            earlier = data_record(kind.read, init_from, kind.read_config(init_from).data)
        except (AnnotationsChanged, OSError):
            unknown = [] if data.val else [init_from.folder]
            audit.note("runs with no record of their videos, which val may repeat", unknown)
    return _drawn(splits, data, earlier)


def data_record(read: Reader, run: RunFolder, data: DataConfig) -> DataRecord:
    """Format 1 has no record. Its splits are drawn again, which needs the same annotations."""
    if record := run.read_data_record():
        return record
    with audit.collect(quietly=True):
        data = data.in_demo(run.demo_data)
        splits: Splits = read_splits(data, lambda path: read(path, data), ("train", "val"))
        splits, record = _drawn(splits, data, DataRecord())
    require_unchanged(splits, run)
    return record


def own_splits(
    read: Reader, run: RunFolder, data: DataConfig, names: Sequence[str] = SPLITS
) -> Splits:
    """Those splits as their files are now. Val is the videos that were held out in training."""
    if data.val or not {"train", "val"} & {*names}:
        return read_splits(data, lambda path: read(path, data), names)
    splits = read_splits(data, lambda path: read(path, data), [*dict.fromkeys(["train", *names])])
    return hold_out(splits, data_record(read, run, data).held_out, data)


def require_unchanged(splits: Splits, run: RunFolder) -> None:
    if digest_of_training(splits) != run.read_manifest().data_digest:
        raise AnnotationsChanged(
            f"The train or val annotations have changed since {run.folder} began. Put the old "
            "ones back, or train on the new ones in another --workdir."
        )
