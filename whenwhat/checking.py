"""From a config to an experiment that is ready to train: all of `check`, and the start of `train`.

This reads and checks the data, and chooses the settings that the config leaves at None.
"""

import dataclasses
import logging
from typing import NamedTuple

from ml_collections import ConfigDict

from gebc_jax.training.experiment import CaptioningExperiment
from hlgt_jax.training.experiment import GroundingExperiment
from input_pipeline import audit
from input_pipeline.annotations.splits import (
    describe,
    note_shared_videos,
    read_splits,
    require_files,
    videos_of,
)
from input_pipeline.batching.loader import Loader
from input_pipeline.config import ExperimentConfig
from input_pipeline.experiment import Dataset, Experiment, locate_data
from whenwhat import run_data
from whenwhat_core.config import TrainConfig, flatten, with_settings
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import absolute, as_path
from whenwhat_core.runs.folder import DataRecord, RunFolder
from whenwhat_core.training.optimizer import build_optimizer, learning_rate_schedule

logger = logging.getLogger(__name__)

# An automatic number of epochs aims at so many steps, but is at least so many epochs. A model that
# only corrects a pretrained match stops improving sooner, and gives up after half of its epochs
# without a better val score.
FROM_SCRATCH, CORRECTION, MOST_EPOCHS = (200, 12), (400, 2), 40
# A larger batch must leave a run this many steps: about those that the defaults were tuned with.
FEWEST_STEPS = 800


class Checked(NamedTuple):
    experiment: Experiment
    splits: dict[str, Dataset]
    data_digest: str  # of the train and val annotations
    record: DataRecord


def experiment_for(task: object) -> type[Experiment]:
    """The model package that serves a config or a run with that `task`."""
    for kind in (GroundingExperiment, CaptioningExperiment):
        if task == kind.config_form.task:
            return kind
    raise InputError("A config must start from a model package's `default_config()`.")


def resolve(settings: ConfigDict) -> tuple[type[Experiment], ExperimentConfig]:
    """The model package, and the checked settings with paths that hold from any folder."""
    kind = experiment_for(settings.get("task"))
    config = kind.config_form.from_values(settings.to_dict())
    earlier = config.train.init_from and absolute(as_path(config.train.init_from))
    train = dataclasses.replace(config.train, init_from=earlier)
    build_optimizer(train, learning_rate_schedule(train, 1))  # Refuses a bad one before any work.
    return kind, dataclasses.replace(config, data=config.data.absolute(), train=train)


def earlier_run(kind: type[Experiment], config: ExperimentConfig) -> RunFolder | None:
    """The run of `train.init_from`. One with no epochs holds only what is fitted anew anyway."""
    if config.train.init_from and kind.load(run := RunFolder(config.train.init_from)).has_epochs:
        return run
    return None


def check_data(
    kind: type[Experiment],
    config: ExperimentConfig,
    run: RunFolder,
    *,
    begun: bool,
    counts: list[str] | None = None,
) -> Checked:
    """Prepares every split, for a new run or one that has `begun`, and resolves the config.

    The splits' sizes are logged or, given `counts`, added to that.
    """
    data = locate_data(config.data, run)
    require_files(data, data.required)
    earlier, at_once = earlier_run(kind, config), None
    if begun:
        records = run_data.own_splits(kind.read, run, data)
        run_data.require_unchanged(records, run)
        record = run_data.data_record(kind.read, run, data)
    else:
        records = read_splits(data, lambda path: kind.read(path, data))
        if not earlier and (at_once := kind.without_epochs(config, data, records)):
            record = run_data.record_of(records, data, DataRecord())
        else:
            records, record = run_data.with_val(kind, records, data, earlier)
    note_shared_videos({name: videos_of(split) for name, split in records.items()}, data)
    if counts is None:
        logger.info("\n".join(describe(records, data)))
    else:
        counts += describe(records, data)
    if begun:
        experiment = dataclasses.replace(kind.load(run), config=config)
    else:
        start = kind.load(earlier) if earlier else None
        experiment = at_once or kind.fit(config, data, records, start)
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
    if experiment.has_epochs:
        if not splits["val"].labelled:
            raise InputError(f"{data.val or data.train} has no labels to choose a checkpoint by.")
        experiment = with_schedule(experiment, splits["train"], begun=begun)
    given, values = flatten(config.values()), flatten(experiment.config.values())
    if chosen := [f"{n}={x}" for n, x in values.items() if given[n] is None and x is not None]:
        logger.info("Chosen automatically: %s.", ", ".join(chosen))
    record = dataclasses.replace(record, test_digest=run_data.digest_of_test(records))
    return Checked(experiment, splits, run_data.digest_of_training(records), record)


def with_schedule(experiment: Experiment, training: Dataset, *, begun: bool = False) -> Experiment:
    """Chooses the batch's scale, the epochs and a new run's patience, if they are unresolved."""
    config, scale = experiment.config, 1
    replicas = Replicas.for_config(config.train)

    def with_epochs(config: ExperimentConfig) -> ExperimentConfig:
        steps, fewest = CORRECTION if experiment.works_untrained else FROM_SCRATCH
        epochs = round(steps / _loader(config.train, training, replicas).steps_per_epoch)
        return config.resolved({"train.epochs": min(max(epochs, fewest), MOST_EPOCHS)})

    if "train.batch_scale" in config.unresolved and not on_cpu():
        scale = filling_scale(with_epochs(config).train, training, replicas)
    config = config.resolved({"train.batch_scale": scale})
    if "train.epochs" in config.unresolved:
        config = with_epochs(config)
        if experiment.works_untrained and not (begun or config.train.patience):
            config = with_settings(config, {"train.patience": config.train.epochs // 2})
    return dataclasses.replace(experiment, config=config)


def filling_scale(config: TrainConfig, training: Dataset, replicas: Replicas) -> int:
    """The largest scale of the batch that fits in its padding, so that a step costs no more."""
    loader = _loader(config, training, replicas)
    steps = config.epochs * loader.steps_per_epoch
    return max(min(loader.padded_size // loader.per_step, steps // FEWEST_STEPS), 1)


def _loader(config: TrainConfig, training: Dataset, replicas: Replicas) -> Loader:
    size = config.scaled().batch_size
    return Loader(training, replicas, size, seed=0, parts=config.accumulation)
