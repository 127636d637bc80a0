"""Which model package serves a config or a run."""

from gebc_jax.pipeline import CaptioningPipeline
from hlgt_jax.pipeline import GroundingPipeline
from input_pipeline.pipeline import Pipeline
from whenwhat_core.errors import InputError

PIPELINES: dict[str, type[Pipeline]] = {
    kind.task_name: kind for kind in (GroundingPipeline, CaptioningPipeline)
}


def pipeline_for(task: object) -> type[Pipeline]:
    if not isinstance(task, str) or task not in PIPELINES:
        raise InputError("A config must start from a model package's `default_config()`.")
    return PIPELINES[task]
