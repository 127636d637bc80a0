"""Which model package serves a config or a run."""

from hlgt_jax.pipeline import GroundingPipeline
from input_pipeline.pipeline import Pipeline
from whenwhat_core.errors import InputError
from whenwhat_core.run import Run

PIPELINES: dict[str, type[Pipeline]] = {kind.task_name: kind for kind in (GroundingPipeline,)}


def pipeline_for(task: object) -> type[Pipeline]:
    if not isinstance(task, str) or task not in PIPELINES:
        raise InputError("A config must start from a model package's `default_config()`.")
    return PIPELINES[task]


def load_pipeline(run: Run) -> Pipeline:
    return pipeline_for(run.read_manifest().config["task"]).load(run)
