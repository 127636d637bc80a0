"""Which model package serves a config or a run."""

from gebc_jax.experiment import CaptioningExperiment
from hlgt_jax.experiment import GroundingExperiment
from input_pipeline.experiment import Experiment
from whenwhat_core.errors import InputError

EXPERIMENTS: dict[str, type[Experiment]] = {
    kind.task_name: kind for kind in (GroundingExperiment, CaptioningExperiment)
}


def experiment_for(task: object) -> type[Experiment]:
    if not isinstance(task, str) or task not in EXPERIMENTS:
        raise InputError("A config must start from a model package's `default_config()`.")
    return EXPERIMENTS[task]
