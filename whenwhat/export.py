"""A trained run as one `jax.export` artefact that needs only JAX to run."""

import dataclasses
from pathlib import Path

import jax

from whenwhat.experiments import experiment_for
from whenwhat_core.io.files import replace_file, write_json
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights


def export(run: RunFolder, out: Path, rows: int | None = None) -> Path:
    """Writes the artefact, and beside it a description of its inputs, whose path is returned."""
    kind = experiment_for(run.read_manifest().config["task"])
    # One artefact serves every platform, and bfloat16 is slow on a CPU.
    experiment = kind.load(run, {"train.precision": "float32"})
    function, example = experiment.serving(load_weights(run), rows)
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
            "task": experiment.task_name,
            "inputs": {
                name: {"shape": ["batch", *x.shape], "dtype": str(x.dtype)}
                for name, x in example.items()
            },
            "recipes": experiment.recipes,
            "config": dataclasses.asdict(experiment.config) | {"data": None},
            "labels": experiment.labels,
            "vocabulary": experiment.vocabulary.words,
        },
    )
    return description
