"""Choosing `train.batch_scale`, so that no accelerator is left to compute only padding."""

import dataclasses
import logging

from input_pipeline.batching.loader import Loader
from input_pipeline.experiment import Dataset, Experiment
from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.runs.folder import RunFolder

logger = logging.getLogger(__name__)

# A larger batch must leave a run this many steps: about those that the defaults were tuned with.
FEWEST_STEPS = 800


def filling_scale(config: TrainConfig, training: Dataset, replicas: Replicas) -> int:
    """The largest that fits in the padding, so a step needs no more time or memory."""
    loader = Loader(training, replicas, config.batch_size, seed=0, parts=config.accumulation)
    steps = config.sized_to(loader.steps_per_epoch).epochs * loader.steps_per_epoch
    return max(min(loader.padded_size // loader.per_step, steps // FEWEST_STEPS), 1)


def with_batch_scale(
    experiment: Experiment, training: Dataset, begun: RunFolder | None = None
) -> Experiment:
    """A run that has begun keeps its scale, whatever devices it resumes on."""
    train = experiment.config.train
    if begun:
        scale = experiment.read_config(begun).train.batch_scale
    elif train.batch_scale or on_cpu():
        scale = train.batch_scale
    else:
        scale = filling_scale(train, training, Replicas.for_config(train))
    train = dataclasses.replace(train, batch_scale=scale)
    if scale > 1:
        scaled = train.scaled()
        logger.info(
            "With train.batch_scale=%d, a batch has %d sentences and the learning rate is %.2g.",
            *(scale, scaled.batch_size, scaled.learning_rate),
        )
    config = dataclasses.replace(experiment.config, train=train)
    return dataclasses.replace(experiment, config=config)
