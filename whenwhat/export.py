"""A trained run as one `jax.export` artefact that needs only JAX to run."""

import dataclasses
from pathlib import Path

import jax

from whenwhat.pipelines import pipeline_for
from whenwhat_core.files import replace_file, write_json
from whenwhat_core.run import Run
from whenwhat_core.weights import load_weights


def export(run: Run, out: Path, rows: int | None = None) -> Path:
    """Writes the artefact, and beside it a description of its inputs, whose path is returned."""
    kind = pipeline_for(run.read_manifest().config["task"])
    # One artefact serves every platform, and bfloat16 is slow on a CPU.
    pipeline = kind.load(run, {"train.precision": "float32"})
    function, example = pipeline.serving(load_weights(run), rows)
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = {name: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for name, x in example.items()}
    exported = jax.export.export(jax.jit(jax.vmap(function)), platforms=("cpu", "cuda", "tpu"))(
        inputs
    )
    replace_file(out, bytes(exported.serialize()))
    description = out.with_name(f"{out.name}.json")
    write_json(
        description,
        {
            "task": pipeline.task_name,
            "inputs": {
                name: {"shape": ["batch", *x.shape], "dtype": str(x.dtype)}
                for name, x in example.items()
            },
            "recipes": pipeline.recipes,
            "config": dataclasses.asdict(pipeline.config) | {"data": None},
            "labels": pipeline.labels,
            "vocabulary": pipeline.vocabulary.words,
        },
    )
    return description
