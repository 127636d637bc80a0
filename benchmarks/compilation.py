"""Training, prediction and search's towers, compiled for H100s and for a T4 with no GPU."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks import gpus, operations
from benchmarks.full_size import full_size
from benchmarks.timing import Row
from input_pipeline.batching.loader import Loader
from input_pipeline.experiment import Dataset, Experiment
from whenwhat.checking import with_schedule
from whenwhat.evaluation import Predictor
from whenwhat.settings import shipped_configs
from whenwhat_core.backbones.families import load_backbone, load_text_weights, read_text_tower
from whenwhat_core.backbones.hub import fast
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.devices.compilation import compile_in_background, compiled
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.random import random_key
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.stepper import Stepper
from whenwhat_core.training.task import Params

PAPERS = ("activitynet:paper", "charades_sta:paper", "tacos:paper", "kinetics_gebc:paper")
SIGLIP = fast("google/siglip-base-patch16-224")
SENTENCE_ENCODER = fast("sentence-transformers/all-MiniLM-L6-v2")


def blank_params(experiment: Experiment, training: Dataset) -> Params:
    batch = training.load(training.arrange(None)[0][:1], slice(1))
    example, pretrained = jax.tree.map(lambda x: x[0], batch), experiment.pretrained(training)
    shapes = jax.eval_shape(experiment.task.init, random_key(0), example, pretrained)
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _measured(name: str, programs: Iterable[jax.stages.Traced], lower_only: bool) -> Row:
    """`seconds` is for all the shapes, tracing included. The other figures are the largest's."""
    began, counts, products, futures = time.perf_counter(), [], 0, []
    for traced in programs:
        lowered = traced.lower()
        futures += [] if lower_only else [compile_in_background(lowered)]
        counts.append(operations.traced(traced.jaxpr.jaxpr))
        products += gpus.float32_products(lowered.as_text())
    row = {"name": name, "shapes": len(counts), "float32_products": products}
    row["operations"] = max(counts)
    if lower_only:
        return row
    executables = [future.result() for future in futures]
    seconds, texts = time.perf_counter() - began, [each.as_text() or "" for each in executables]
    return row | {
        "kernels": max(map(gpus.kernels, texts)),
        "seconds": seconds,
        "memory": max(map(_memory, executables)),
        "all_reduced_bytes": max(map(gpus.all_reduced_bytes, texts)),
    }


def _memory(program: jax.stages.Compiled) -> int:
    """Bytes on each device."""
    sizes = program.memory_analysis()
    assert sizes is not None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def _training_and_prediction(name: str, folder: Path, lower_only: bool) -> Iterator[Row]:
    label = name.replace(":", "_")
    experiment, splits = full_size(name, folder / label)
    experiment = with_schedule(experiment, splits["train"])
    config, params = experiment.config.train.scaled(), blank_params(experiment, splits["train"])
    replicas = Replicas.for_config(config)
    loader = Loader(splits["train"], replicas, config.batch_size, seed=0)
    per_epoch = loader.steps_per_epoch
    trainer = Trainer(experiment.task, config, 0, per_epoch, params)
    stepper = Stepper(trainer, replicas, loader, trainer.init())
    yield _measured(f"{label}_train", stepper.traced(), lower_only) | {
        "batch": config.batch_size,
        "steps_per_dispatch": stepper.steps_per_dispatch,
        **{f"padding_{axis}": share for axis, share in loader.padding().items()},
    }
    predictions = Predictor([experiment]).traced([params], splits["val"])
    yield _measured(f"{label}_predict", predictions, lower_only)


def _search_towers(lower_only: bool) -> Iterator[Row]:
    """At the batch sizes of indexing and of one query. This downloads their weights."""
    replicas, (backbone, params) = Replicas(), load_backbone(SIGLIP)
    apply, params = at_precision(SIGLIP, backbone.module(), params)
    pictures = replicas.describe_share(backbone.blank_input().repeat(64 * replicas.count, axis=0))
    program = replicas.map(apply).trace(replicas.describe(params), pictures)
    yield _measured("siglip_images", [program], lower_only)

    one_device = Replicas(devices=jax.devices()[:1])
    for label, name in {"siglip_text": SIGLIP, "sentence_encoder": SENTENCE_ENCODER}.items():
        tower, weights = read_text_tower(PretrainedFiles(name))
        apply, params = at_precision(name, tower.module, load_text_weights(name, tower, weights))
        inputs = one_device.describe((params, *np.zeros((2, 1, 64), np.int32)))
        yield _measured(label, [compiled(apply).trace(*inputs)], lower_only)


def compile(folder: Path, configs: Sequence[str] = (), lower_only: bool = False) -> Iterator[Row]:
    """The T4 is there to show that a card with no bfloat16 works, so one config is enough."""
    jax.config.update("jax_enable_compilation_cache", False)
    defaults = {"t4": ["search", "custom"], "h100": ["search", *shipped_configs(), *PAPERS]}
    for machine, names in defaults.items():
        with gpus.compiling_for(machine):
            for name in configs or names:
                if name == "search":
                    rows = _search_towers(lower_only)
                else:
                    rows = _training_and_prediction(name, folder / machine, lower_only)
                yield from (row | {"name": f"{machine}_{row['name']}"} for row in rows)
