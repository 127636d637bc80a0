"""What ties a model to its data: the settings, feature recipe and vocabulary of a run."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast

import chex
import msgspec
import numpy as np

from input_pipeline.annotations.splits import R, videos_of
from input_pipeline.config import SPLITS, DataConfig
from input_pipeline.demo.files import write_demo
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.sources import fit_recipe, open_videos
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.config import Count, TrainConfig, as_plain_values, freeze
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import FORMAT, Manifest, RunFolder
from whenwhat_core.training.scores import ItemScores
from whenwhat_core.training.task import Examples, Params, Task

Arrays = dict[str, chex.Array]
Example = TypeVar("Example", covariant=True)
Output = TypeVar("Output", contravariant=True)
Prediction = TypeVar("Prediction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """The settings that every model's `Config` has."""

    task: str
    seed: Count = 0
    data: DataConfig
    train: TrainConfig


class Dataset(Examples[Example], Protocol[Example, Output, Prediction]):
    """A split's examples. It also turns a task's output into predictions, and scores those."""

    videos: list[str]
    labelled: bool

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Output]]) -> list[Prediction]:
        """From each batch's indices and output, in the order of the annotations."""

    def mark(self, predictions: list[Prediction]) -> ItemScores: ...

    def with_wrong_videos(self) -> Self: ...


C = TypeVar("C", bound=ExperimentConfig)
D = TypeVar("D", bound=Dataset)


@dataclasses.dataclass(frozen=True)
class Experiment(abc.ABC, Generic[C, R, D, Prediction]):
    """Each model package fills this in once; the commands know nothing else about a model.

    Its types are those of the config, an annotation, a split's data set and a prediction.
    """

    config: C
    recipes: dict[str, Recipe]  # by the setting that names the features
    vocabulary: Vocabulary
    labels: tuple[str, ...] = ()  # the types of boundary that training saw

    task_name: ClassVar[str]
    config_form: ClassVar[type[ExperimentConfig]]
    required_data: ClassVar[tuple[str, ...]]
    # The settings, or their groups, in which the runs of an ensemble must agree.
    input_settings: ClassVar[tuple[str, ...]]
    demo_annotations: ClassVar[str]  # the name of a split's file in the demo world
    # The settings that `fit` suits to the data if they are 0. A run that goes on keeps its own.
    sized_settings: ClassVar[tuple[str, ...]] = ()
    # The collections of `pretrained` that are never taken from `train.init_from`.
    refitted: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    @abc.abstractmethod
    def read(path: Path, data: DataConfig) -> list[R]:
        """The records of an annotation file."""

    @classmethod
    @abc.abstractmethod
    def fit(
        cls,
        config: C,
        data: DataConfig,
        splits: Mapping[str, Sequence[R]],
        earlier: Self | None = None,
    ) -> Self:
        """Reads the recipes and the vocabulary off the data. `earlier` is `train.init_from`."""

    @property
    @abc.abstractmethod
    def task(self) -> Task: ...

    @abc.abstractmethod
    def dataset(self, records: Sequence[R], data: DataConfig, *, training: bool = False) -> D: ...

    @abc.abstractmethod
    def serving(
        self, params: Params, rows: int | None
    ) -> tuple[Callable[[Arrays], Arrays], Arrays]:
        """Prediction for one input of plain named arrays, with an input of the right shapes."""

    def pretrained(self, training: D) -> Params:
        """The collections that training starts from, beside those that `Task.init` makes."""
        return {}

    @property
    def works_untrained(self) -> bool:
        """Whether the first weights are good enough to compete with the checkpoints."""
        return False

    def variants(self, weights: Params, training: D, val: D) -> list[Params]:
        """The forms of an epoch's weights that are scored on val, where the best one counts."""
        return [weights]

    def finish(
        self, weights: Params, training: D, val: D, predict: Callable[[Params, D], list[Prediction]]
    ) -> Params:
        """The best weights, with whatever is fitted once training has ended."""
        return weights

    @classmethod
    def demo_paths(cls, data: DataConfig, run: RunFolder) -> DataConfig:
        """Points the paths that a demo leaves empty at the demo world in the run's folder."""
        if not data.demo_videos:
            return data
        names = {split: cls.demo_annotations.format(split) for split in SPLITS}
        # A kind of feature that has a backbone of its own is made from the clips themselves.
        for name, kind in data.feature_kinds().items():
            names[name] = "videos" if kind.backbone else "features"
        paths: dict[str, Any] = {
            setting: getattr(data, setting) or str(run.folder / "data" / name)
            for setting, name in names.items()
        }
        return dataclasses.replace(data, **paths)

    @classmethod
    def locate_data(cls, data: DataConfig, run: RunFolder) -> DataConfig:
        """The same, once the demo world has been generated."""
        if data.demo_videos:
            all_clips = any(kind.backbone for kind in data.feature_kinds().values())
            write_demo(run.folder / "data", data.demo_videos, all_clips=all_clips)
        return cls.demo_paths(data, run)

    @staticmethod
    def fit_recipes(data: DataConfig, splits: Mapping[str, Sequence[R]]) -> dict[str, Recipe]:
        videos = videos_of([record for split in splits.values() for record in split])
        return {name: fit_recipe(name, data, videos) for name in data.feature_kinds()}

    def after(self, earlier: Self) -> Self:
        """This experiment, made to fit the weights of an earlier run that it starts from."""
        ours, theirs = ({n: r.streams for n, r in each.recipes.items()} for each in (self, earlier))
        if ours != theirs:
            raise InputError(f"train.init_from took other features: {theirs}, not {ours}.")
        return dataclasses.replace(self, vocabulary=self.vocabulary.after(earlier.vocabulary))

    def video_set(
        self, name: str, records: Sequence[R], data: DataConfig, max_rows: int | None = None
    ) -> VideoSet:
        return open_videos(name, data, self.recipes[name], records, max_rows)

    def save(self, run: RunFolder, data_digest: str, began_in_format: int = FORMAT) -> None:
        config, recipes = as_plain_values(self.config), msgspec.to_builtins(self.recipes)
        run.write_manifest(
            Manifest(config, recipes, self.labels, data_digest, began_in_format=began_in_format)
        )
        self.vocabulary.save(run)

    @classmethod
    def read_config(cls, run: RunFolder, changes: Mapping[str, object] | None = None) -> C:
        """`changes` sets dotted names of settings that matter only in prediction."""
        config = run.read_manifest().config
        if (task := config["task"]) != cls.task_name:
            raise InputError(f"{run.folder} was trained for {task}, not for {cls.task_name}.")
        for name, value in (changes or {}).items():
            group, setting = name.split(".")
            if setting not in config.get(group, ()):
                raise InputError(f"A run for {task} has no `{setting}` to set.")
            config[group][setting] = value
        return cast(C, freeze(config, cls.config_form))

    @classmethod
    def load(cls, run: RunFolder, changes: Mapping[str, object] | None = None) -> Self:
        config, manifest = cls.read_config(run, changes), run.read_manifest()
        vocabulary = Vocabulary.load(run, with_vectors=bool(config.data.word_vectors))
        return cls(config, freeze(manifest.recipes, dict[str, Recipe]), vocabulary, manifest.labels)

    @classmethod
    def load_ensemble(
        cls, runs: Sequence[RunFolder], changes: Mapping[str, object] | None = None
    ) -> list[Self]:
        """Runs that can read one batch. Their models may differ in any other way."""
        if not runs:
            raise InputError("Name at least one run.")
        first, *others = experiments = [cls.load(run, changes) for run in runs]
        for run, other in zip(runs[1:], others, strict=True):
            agreement = {
                "vocabularies": first.vocabulary.matches(other.vocabulary),
                "feature recipes": first.recipes == other.recipes,
                "labels": first.labels == other.labels,
            }
            for name in cls.input_settings:
                setting = operator.attrgetter(name)
                agreement[f"`{name}` settings"] = setting(first.config) == setting(other.config)
            if different := [name for name, agrees in agreement.items() if not agrees]:
                raise InputError(
                    f"{runs[0].folder} and {run.folder} cannot form an ensemble: their "
                    f"{' and '.join(different)} differ."
                )
        return experiments
