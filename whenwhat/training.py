"""From a config to a finished run."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from input_pipeline.loader import Loader
from input_pipeline.pipeline import Pipeline, Split
from input_pipeline.splits import read_splits, require_files
from whenwhat.evaluation import Predictor
from whenwhat.pipelines import pipeline_for
from whenwhat.plots import learning_curves
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.files import digest, read_json, write_json, write_json_lines
from whenwhat_core.loop import fit
from whenwhat_core.mesh import Replicas, use_compilation_cache
from whenwhat_core.run import Run
from whenwhat_core.step import Trainer
from whenwhat_core.task import Params, Scores

logger = logging.getLogger(__name__)


def train(settings: ConfigDict, workdir: str | Path) -> dict[str, Scores]:
    """Trains, or resumes, the run in `workdir`. Returns split -> score's name -> percent."""
    kind = pipeline_for(settings.get("task"))
    config: Any = freeze(settings.to_dict(), kind.config_form)
    config = dataclasses.replace(config, data=config.data.absolute())
    run = Run(workdir)
    if not (config.data.demo_videos or run.metrics_file.exists()):
        require_files(config.data, kind.required_data)
    with run.claim():
        changed = not run.has_weights or run.changes(msgspec.to_builtins(config))
        if changed or not run.metrics_file.exists():
            _train(*_prepare(kind, config, run), run)
        else:
            logger.info("%s is already finished.", run.folder)
        return read_json(run.metrics_file, dict[str, Scores])


def _prepare(kind: type[Pipeline], config: Any, run: Run) -> tuple[Pipeline, dict[str, Split]]:
    """Reads and checks all the data, so that nothing is compiled or replaced before that."""
    data = kind.locate_data(config.data, run)
    require_files(data, kind.required_data)
    records = read_splits(data, functools.cache(functools.partial(kind.read, data=data)))
    data_digest = digest(records["train"], records["val"])
    if not run.has_weights:
        pipeline = kind.fit(config, data, records)
    elif data_digest == run.read_manifest().data_digest:
        pipeline = dataclasses.replace(kind.load(run), config=config)
    else:
        raise InputError(
            f"The train or val annotations have changed since {run.folder} began. Choose another "
            "--workdir."
        )
    splits = {
        name: pipeline.examples(split, data, training=name == "train")
        for name, split in records.items()
    }
    if not splits["val"].labelled:
        raise InputError(f"{data.val or data.train} has no labels to choose a checkpoint by.")
    run.metrics_file.unlink(missing_ok=True)  # its presence is what marks a run as finished
    pipeline.save(run, data_digest)
    return pipeline, splits


def _train(pipeline: Pipeline, splits: dict[str, Split], run: Run) -> None:
    use_compilation_cache()
    config, seed = pipeline.config.train, pipeline.config.seed
    replicas = Replicas(config.parallelism)
    loader = Loader(
        splits.pop("train"), replicas, config.batch_size, seed=seed, parts=config.accumulation
    )
    loader.report_waste()
    predictor = Predictor([pipeline])

    def validate(weights: Params) -> Scores:
        return splits["val"].score(predictor.predict([weights], splits["val"]))

    trainer = Trainer(pipeline.task, config, seed, loader.steps_per_epoch)
    fit(trainer, replicas, loader, validate, run, pipeline.pretrained())
    learning_curves(run.history_file, pipeline.task.headline).savefig(run.folder / "curves.png")

    weights = predictor.best_weights([run])
    metrics: dict[str, Scores] = {}
    for name, split in splits.items():
        predictions, scores = predictor.evaluate(weights, name, split)
        write_json_lines(run.predictions / f"{name}.jsonl", predictions)
        metrics |= scores
    write_json(run.metrics_file, metrics)
