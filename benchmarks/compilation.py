"""Every shipped config's training step and prediction, compiled for eight H100s with no GPU."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks import h100, operations
from benchmarks.full_size import full_size
from benchmarks.timing import Row
from input_pipeline.batching.loader import Loader
from input_pipeline.experiment import Dataset, Experiment
from whenwhat.checking import with_schedule
from whenwhat.evaluation import Predictor
from whenwhat.settings import shipped_configs
from whenwhat_core.devices.compilation import compile_in_background
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.random import random_key
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.steppers import DispatchPrograms
from whenwhat_core.training.task import Params

PAPERS = ("activitynet:paper", "charades_sta:paper", "tacos:paper", "kinetics_gebc:paper")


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
        products += h100.float32_products(lowered.as_text())
    row = {"name": name, "shapes": len(counts), "float32_products": products}
    row["operations"] = max(counts)
    if lower_only:
        return row
    executables = [future.result() for future in futures]
    seconds, texts = time.perf_counter() - began, [each.as_text() or "" for each in executables]
    return row | {
        "kernels": max(map(h100.kernels, texts)),
        "seconds": seconds,
        "memory": max(map(_memory, executables)),
        "all_reduced_bytes": max(map(h100.all_reduced_bytes, texts)),
    }


def _memory(program: jax.stages.Compiled) -> int:
    """Bytes on each device."""
    sizes = program.memory_analysis()
    assert sizes is not None
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def _both(name: str, folder: Path, lower_only: bool) -> Iterator[Row]:
    label = name.replace(":", "_")
    experiment, splits = full_size(name, folder / label)
    experiment = with_schedule(experiment, splits["train"])
    config, params = experiment.config.train.scaled(), blank_params(experiment, splits["train"])
    replicas = Replicas.for_config(config)
    loader = Loader(splits["train"], replicas, config.batch_size, seed=0)
    per_epoch = loader.steps_per_epoch
    trainer = Trainer(experiment.task, config, 0, per_epoch, params)
    programs = DispatchPrograms(trainer, replicas, loader, trainer.init())
    yield _measured(f"{label}_train", programs.traced(), lower_only) | {
        "batch": config.batch_size,
        "steps_per_dispatch": programs.steps,
        **{f"padding_{axis}": share for axis, share in loader.padding().items()},
    }
    predictions = Predictor([experiment]).traced([params], splits["val"])
    yield _measured(f"{label}_predict", predictions, lower_only)


def compile(folder: Path, configs: Sequence[str] = (), lower_only: bool = False) -> Iterator[Row]:
    jax.config.update("jax_enable_compilation_cache", False)
    with h100.eight_h100s():
        for name in configs or [*shipped_configs(), *PAPERS]:
            yield from _both(name, folder, lower_only)
