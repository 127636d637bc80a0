"""A trained run as one `jax.export` artefact that JAX runs without this project."""

from pathlib import Path

import jax

from whenwhat.checking import experiment_for
from whenwhat.outputs import check_output, write_result
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import indented_json
from whenwhat_core.nn.precision import in_true_float32
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights


def export(run: RunFolder, out: Path, rows: int | None = None) -> Path:
    """Writes the artefact, and beside it a description of its inputs, whose path is returned."""
    description = _check_outputs(run, out)
    kind = experiment_for(run.read_manifest().config["task"])
    # One artefact serves every platform, and bfloat16 is slow on a CPU.
    experiment = kind.load(run, {"train.precision": "float32"})
    function, example = experiment.serving(load_weights(run), rows)
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = {name: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for name, x in example.items()}
    exported = jax.export.export(
        jax.jit(jax.vmap(in_true_float32(function))), platforms=("cpu", "cuda", "tpu")
    )(inputs)
    facts = {
        "task": experiment.task_name,
        "jax": jax.__version__,  # which reads it, as do those of the next six months
        "inputs": {
            name: {"shape": ["batch", *x.shape], "dtype": str(x.dtype)}
            for name, x in example.items()
        },
        "recipes": experiment.recipes,
        "config": experiment.config.values() | {"data": None},
        "labels": experiment.labels,
        "vocabulary": experiment.vocabulary.words,
    }
    write_result(out, bytes(exported.serialize()))
    write_result(description, indented_json(facts))
    return description


def _check_outputs(run: RunFolder, out: Path) -> Path:
    """Returns the description's path."""
    check_output(out, runs=[run.folder])
    if out.exists() and not out.is_file():
        raise InputError(f"{out} must be a plain file, since a description is written beside it.")
    description = out.with_name(f"{out.name}.json")
    check_output(description, runs=[run.folder])
    return description
