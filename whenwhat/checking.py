"""Reading and checking all of a config's data: what `check` does, and what `train` begins with."""

import dataclasses
import logging
from typing import NamedTuple

from ml_collections import ConfigDict

from input_pipeline import audit
from input_pipeline.annotations.splits import describe, note_shared_videos, require_files, videos_of
from input_pipeline.experiment import Dataset, Experiment, ExperimentConfig
from whenwhat import run_data
from whenwhat.experiments import experiment_for
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute, as_path
from whenwhat_core.runs.folder import DataRecord, RunFolder
from whenwhat_core.training.optimizer import build_optimizer, learning_rate_schedule

logger = logging.getLogger(__name__)


class Checked(NamedTuple):
    experiment: Experiment
    splits: dict[str, Dataset]
    data_digest: str  # of the train and val annotations
    record: DataRecord


def resolve(settings: ConfigDict) -> tuple[type[Experiment], ExperimentConfig]:
    """The model package, and the checked settings with paths that hold from any folder."""
    kind = experiment_for(settings.get("task"))
    config = freeze(settings.to_dict(), kind.config_form)
    earlier = config.train.init_from and absolute(as_path(config.train.init_from))
    train = dataclasses.replace(config.train, init_from=earlier)
    build_optimizer(
        train, learning_rate_schedule(train.sized_to(1), 1)
    )  # refuses a bad one before any work
    return kind, dataclasses.replace(config, data=config.data.absolute(), train=train)


def check_data(
    kind: type[Experiment],
    config: ExperimentConfig,
    run: RunFolder,
    *,
    begun: bool,
    counts: list[str] | None = None,
) -> Checked:
    """Prepares every split, for a new run or one that has `begun`. Adds their sizes to `counts`."""
    data = kind.locate_data(config.data, run)
    require_files(data, kind.required_data)
    earlier = RunFolder(config.train.init_from) if config.train.init_from else None
    if begun:
        records = run_data.own_splits(kind, run, data)
        run_data.require_unchanged(records, run)
        record = run_data.data_record(kind, run, data)
    else:
        records, record = run_data.new_splits(kind, data, earlier)
    note_shared_videos({name: videos_of(split) for name, split in records.items()}, data)
    if counts is None:
        logger.info("\n".join(describe(records, data)))
    else:
        counts += describe(records, data)
    if begun:
        experiment = dataclasses.replace(kind.load(run), config=config)
    else:
        start = kind.load(earlier) if earlier else None
        experiment = kind.fit(config, data, records, start)
        if start:
            experiment = experiment.after(start)

    splits, errors = {}, []
    for name, split in records.items():
        try:
            with audit.about(name):
                splits[name] = experiment.dataset(split, data, training=name == "train")
        except InputError as error:  # go on, so that one run shows what is wrong with each
            errors.append(f"{name}: {error}")
    if errors:
        raise InputError("\n".join(errors))
    if not splits["val"].labelled:
        raise InputError(f"{data.val or data.train} has no labels to choose a checkpoint by.")
    record = dataclasses.replace(record, test_digest=run_data.digest_of_test(records))
    return Checked(experiment, splits, run_data.digest_of_training(records), record)
