"""Predicting and scoring whole splits, during training and afterwards."""

import concurrent.futures
import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from hlgt_jax.serving.untrained import names_backbone, untrained
from input_pipeline.annotations.splits import Record, note_shared_videos, videos_of
from input_pipeline.batching.loader import Loader
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Dataset, Experiment, locate_data
from whenwhat.checking import experiment_for
from whenwhat.run_data import own_splits
from whenwhat.settings import differing, result_settings
from whenwhat_core.devices import hosts
from whenwhat_core.devices.compilation import compile_in_background, explaining_memory, on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.scores import ItemScores, Scores, averaged, calibration_error, spread
from whenwhat_core.training.task import Params

WRONG_VIDEO, NO_TYPE = "_wrong_video", "_no_type"
# Prediction keeps nothing for a gradient, so an accelerator takes this many times a training batch.
LARGER_BATCH = 4


class Predictor:
    """The compiled prediction of a model or of an ensemble, over all devices."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        train = experiments[0].config.train.scaled()
        self._replicas = Replicas.for_config(train)
        self._batch_size = max(train.batch_size // train.accumulation, 1)
        tasks = [experiment.task for experiment in experiments]
        self._memory_settings = tasks[0].memory_settings
        predict = functools.partial(tasks[0].predict, tasks)
        self._predict = self._replicas.map(predict)

    def place(self, weights: Params) -> Params:
        return self._replicas.place(weights)

    def loader(self, split: Dataset) -> Loader:
        size = self._batch_size
        if not on_cpu():
            examples = self._replicas.padded_size(math.ceil(size / split.capacity))
            size = LARGER_BATCH * examples * split.capacity
        return Loader(split, self._replicas, size)

    def traced(self, weights: list[Params], split: Dataset) -> Iterator[jax.stages.Traced]:
        """The program for each shape of the split's batches."""
        described = self._replicas.describe(weights)
        for sample in self.loader(split).samples().values():
            yield self._predict.trace(described, self._replicas.describe_share(sample))

    def compile_ahead(
        self, weights: list[Params], split: Dataset
    ) -> list[concurrent.futures.Future]:
        """Starts to compile the split's shapes side by side; on a CPU, only the first."""
        programs = itertools.islice(self.traced(weights, split), 1 if on_cpu() else None)
        return [compile_in_background(program.lower()) for program in programs]

    def predict[Prediction](
        self, weights: list[Params], split: Dataset[Any, Any, Prediction]
    ) -> list[Prediction]:
        loader = self.loader(split)
        with explaining_memory(self._memory_settings):
            return split.predictions(loader.outputs(functools.partial(self._predict, weights)))

    def validate(self, weights: list[Params], val: Dataset) -> Scores:
        """The scores that choose a checkpoint: the mean with and without optional types."""
        forms = [each for each in (val, val.without_types()) if each is not None]
        return averaged([each.mark(self.predict(weights, each)) for each in forms]).scores()

    def evaluate[Prediction](
        self,
        weights: list[Params],
        name: str,
        split: Dataset[Any, Any, Prediction],
        **scoring: bool,
    ) -> tuple[list[Prediction], dict[str, ItemScores]]:
        """A split's predictions; and if it has labels, its scores and those of the controls."""
        if not on_cpu():
            concurrent.futures.wait(self.compile_ahead(weights, split))
        predictions = self.predict(weights, split)
        scores = {}
        if split.labelled:
            scores[name] = split.mark(predictions, **scoring)
            if untyped := split.without_types():
                scores[name + NO_TYPE] = split.mark(self.predict(weights, untyped), **scoring)
            if len(split.videos) > 1:
                wrong = self.predict(weights, split.with_wrong_videos())
                scores[name + WRONG_VIDEO] = split.mark(wrong, **scoring)
        return predictions, scores


class Ensemble:
    """One or more trained runs, predicting as one. The first one's data is the default.

    A backbone's name stands for one untrained run, which has no data of its own.
    """

    def __init__(self, runs: Sequence[str], changes: Mapping[str, object] | None = None) -> None:
        self._run: RunFolder | None = None
        if len(runs) == 1 and names_backbone(runs[0]):
            experiment, params = untrained(runs[0])
            experiments: Sequence[Experiment] = [experiment]
            self._load: list[Callable[[], Params]] = [lambda: params]
        else:
            self._run, *_ = folders = [*map(RunFolder, runs)]
            kind = experiment_for(self._run.read_manifest().config["task"])
            experiments = kind.load_ensemble(folders, changes)
            for folder in folders:
                folder.report_changes()
            self._load = [functools.partial(load_weights, folder) for folder in folders]
        self.experiment = experiments[0]
        self._predictor = Predictor(experiments)

    @functools.cached_property
    def _weights(self) -> list[Params]:
        return [self._predictor.place(load()) for load in self._load]

    def _data(self, paths: Mapping[str, str]) -> DataConfig:
        data = self.experiment.config.data
        if self._run:
            data = locate_data(data, self._run)
        elif "features" not in paths:
            raise InputError(
                "A backbone has no data of its own. Give --features: videos or features."
            )
        for name in paths.keys() - data.paths().keys():
            raise InputError(f"A run for {self.experiment.task_name} takes no --{name}.")
        changes: dict[str, Any] = dict(paths)
        data = dataclasses.replace(data, **changes)
        for name in data.feature_kinds().keys() & self.experiment.recipes:
            for path in data.paths()[name]:
                if not path.exists():
                    raise InputError(f"{path} does not exist. Say where it is with --{name}.")
        return data

    def _own_split(self, name: str, data: DataConfig) -> Dataset:
        if not (run := self._run):
            raise InputError("A backbone has no splits of its own. Give --annotations.")
        if not (records := own_splits(self.experiment.read, run, data, [name]).get(name)):
            raise InputError(f"{run.folder} has no {name} split.")
        if name != "train" and (known := run.read_data_record()):
            note_shared_videos({"train": known.trained_on, name: videos_of(records)}, data)
        return self._dataset(records, data)

    def _dataset(self, records: Sequence[Record], data: DataConfig) -> Dataset:
        with hosts.leader_first():
            return self.experiment.dataset(records, data)

    def evaluate(
        self, name: str | None, annotations: Path | None, paths: Mapping[str, str], **scoring: bool
    ) -> dict[str, ItemScores]:
        """Scores the annotations, or a split of the run's: by default test, if labelled, or val."""
        data = self._data(paths)
        if annotations:
            split = self._dataset(self.experiment.read(annotations, data), data)
            if not split.labelled:
                raise InputError(f"{annotations} has no labels. Use `whenwhat predict` for it.")
            return self._predictor.evaluate(self._weights, "test", split, **scoring)[1]
        chosen = name or ("test" if data.test else "val")
        split = self._own_split(chosen, data)
        if not split.labelled and name:
            raise InputError(f"The {name} split has no labels. Use `whenwhat predict` for it.")
        if not split.labelled:
            return self.evaluate("val", None, paths, **scoring)
        return self._predictor.evaluate(self._weights, chosen, split, **scoring)[1]

    def predict(self, annotations: Path | None, paths: Mapping[str, str]) -> list[Any]:
        """Predicts for any annotation file or, given none, for the run's val split."""
        data = self._data(paths)
        if annotations is None:
            split = self._own_split("val", data)
        else:
            split = self._dataset(self.experiment.read(annotations, data), data)
        return self._predictor.predict(self._weights, split)

    def predict_records(self, records: Sequence[Record], paths: Mapping[str, str]) -> list[Any]:
        return self._predictor.predict(self._weights, self._dataset(records, self._data(paths)))


def require_same_settings(runs: Sequence[str]) -> None:
    """Only runs that differ in nothing but their seeds have a mean that says something."""
    if len(set(runs)) == 1:
        return
    if any(map(names_backbone, runs)):
        names = ["the model"]
    else:
        names = differing(result_settings([RunFolder(run).read_manifest() for run in runs]))
    if names:
        raise InputError(
            f"{first_few(runs)} differ in {first_few(names)}, so they are not averaged. Use "
            "`whenwhat compare` for a row each, or --ensemble to score them as one model."
        )


def summarize(runs: Sequence[dict[str, ItemScores]]) -> dict[str, Any]:
    """Under each split's name the runs' mean scores; and for the first split, how sure they are."""
    split, first = next(iter(runs[0].items()))
    for run in runs:
        marks = run.get(split)
        if not marks or (marks.videos, [*marks.values]) != (first.videos, [*first.values]):
            raise InputError("These runs have different tasks or splits. Evaluate them one by one.")
    # Only some runs may have been scored with no types.
    runs = [{name: run[name] for name in run if all(name in each for each in runs)} for run in runs]
    mean = averaged([run[split] for run in runs])
    each = [{name: marks.scores() for name, marks in run.items()} for run in runs]
    summary: dict[str, Any] = {
        name: averaged([run[name] for run in runs]).scores() for name in runs[0]
    }
    summary["runs"] = each
    if len(runs) > 1:
        summary["spread"] = {name: spread([run[name] for run in runs]) for name in runs[0]}
    summary["interval"] = mean.intervals()
    summary["by_length"] = {
        name: {"sentences": int(chosen.sum())} | mean.scores(chosen)
        for name, chosen in mean.groups.items()
    }
    errors = [calibration_error(*f) for run in runs if (f := run[split].forecasts)]
    if errors and summary["interval"]:
        summary["calibration_error"] = statistics.fmean(errors)
    return summary
