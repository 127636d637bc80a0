"""Reading and checking all of a config's data: what `check` does, and what `train` begins with."""

import dataclasses
import functools
import logging
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from input_pipeline import audit
from input_pipeline.annotations.splits import describe, read_splits, require_files
from input_pipeline.experiment import Experiment, Split
from whenwhat.experiments import experiment_for
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import absolute, as_path
from whenwhat_core.runs.folder import RunFolder

logger = logging.getLogger(__name__)


class Checked(NamedTuple):
    experiment: Experiment
    splits: dict[str, Split]
    data_digest: str  # of the train and val annotations


def resolve(settings: ConfigDict) -> tuple[type[Experiment], Any]:
    """The model package, and the checked settings with paths that hold from any folder."""
    kind = experiment_for(settings.get("task"))
    config: Any = freeze(settings.to_dict(), kind.config_form)
    earlier = config.train.init_from and absolute(as_path(config.train.init_from))
    train = dataclasses.replace(config.train, init_from=earlier)
    return kind, dataclasses.replace(config, data=config.data.absolute(), train=train)


def check_data(
    kind: type[Experiment],
    config: Any,
    run: RunFolder,
    *,
    begun: bool,
    counts: list[str] | None = None,
) -> Checked:
    """Prepares every split, for a new run or one that has `begun`. Adds their sizes to `counts`."""
    data = kind.locate_data(config.data, run)
    require_files(data, kind.required_data)
    records = read_splits(data, functools.cache(functools.partial(kind.read, data=data)))
    if counts is None:
        logger.info("\n".join(describe(records, data)))
    else:
        counts += describe(records, data)
    data_digest = digest(records["train"], records["val"])
    if not begun:
        experiment = kind.fit(config, data, records)
        if config.train.init_from:
            experiment = experiment.after(kind.load(RunFolder(config.train.init_from)))
    elif data_digest == run.read_manifest().data_digest:
        experiment = dataclasses.replace(kind.load(run), config=config)
    else:
        raise InputError(
            f"The train or val annotations have changed since {run.folder} began. Choose another "
            "--workdir."
        )

    splits, errors = {}, []
    for name, split in records.items():
        try:
            with audit.about(name):
                splits[name] = experiment.examples(split, data, training=name == "train")
        except InputError as error:  # go on, so that one run shows what is wrong with each
            errors.append(f"{name}: {error}")
    if errors:
        raise InputError("\n".join(errors))
    if not splits["val"].labelled:
        raise InputError(f"{data.val or data.train} has no labels to choose a checkpoint by.")
    return Checked(experiment, splits, data_digest)
