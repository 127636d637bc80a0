"""Predicting and scoring whole splits, during training and afterwards."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax

from input_pipeline.loader import Loader
from input_pipeline.pipeline import Pipeline, Split
from input_pipeline.splits import read_split, require_files
from whenwhat.pipelines import load_pipeline
from whenwhat_core.checkpoints import load_best
from whenwhat_core.errors import InputError
from whenwhat_core.mesh import Replicas, use_compilation_cache
from whenwhat_core.run import Run
from whenwhat_core.task import Params, Scores

WRONG_VIDEO = "_wrong_video"


class Predictor:
    """A task's compiled prediction, over all devices."""

    def __init__(self, pipeline: Pipeline) -> None:
        train = pipeline.config.train
        self._replicas = Replicas(train.parallelism)
        self._batch_size = max(train.batch_size // train.accumulation, 1)
        predict = jax.vmap(pipeline.task.predict, (None, 0))
        self._predict = self._replicas.map(predict, updates_state=False)

    def best_weights(self, run: Run) -> Params:
        return load_best(run, self._replicas.replicated)

    def predict(self, params: Params, split: Split) -> list[Any]:
        loader = Loader(split, self._replicas, self._batch_size)
        return split.predictions(loader.outputs(functools.partial(self._predict, params)))

    def evaluate(
        self, params: Params, name: str, split: Split, **scoring: Any
    ) -> tuple[list[Any], dict[str, Scores]]:
        """A split's predictions; and if it has labels, its scores and those of the control."""
        predictions = self.predict(params, split)
        scores = {}
        if split.labelled:
            scores[name] = split.score(predictions, **scoring)
            if len(split.videos) > 1:
                wrong = self.predict(params, split.with_wrong_videos())
                scores[name + WRONG_VIDEO] = split.score(wrong, **scoring)
        return predictions, scores


def evaluate(run: Run, name: str | None, **scoring: Any) -> dict[str, Scores]:
    """Scores a split of the run's own data: by default test, if it has that, and otherwise val."""
    use_compilation_cache()
    pipeline = load_pipeline(run)
    data = dataclasses.replace(pipeline.locate_data(pipeline.config.data, run), word_vectors="")
    name = name or ("test" if data.test else "val")
    require_files(data, ("train" if name == "val" else name,))
    records = read_split(name, data, functools.partial(pipeline.read, data=data))
    split = pipeline.examples(records, data)
    if not split.labelled:
        raise InputError(f"The {name} split has no labels. Use `whenwhat predict` for it.")
    predictor = Predictor(pipeline)
    return predictor.evaluate(predictor.best_weights(run), name, split, **scoring)[1]


def predict(run: Run, annotations: Path, features: str = "", durations: str = "") -> list[Any]:
    """Predicts for any annotation file, from the run's own features unless others are named."""
    use_compilation_cache()
    pipeline = load_pipeline(run)
    data = pipeline.config.data if features else pipeline.locate_data(pipeline.config.data, run)
    data = dataclasses.replace(
        data, features=features or data.features, durations=durations or data.durations
    )
    for path in data.paths()["features"]:
        if not path.exists():
            raise InputError(f"{path} does not exist. Say where the features are with --features.")
    split = pipeline.examples(pipeline.read(annotations, data), data)
    predictor = Predictor(pipeline)
    return predictor.predict(predictor.best_weights(run), split)
