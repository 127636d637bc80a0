"""What ties a model to its data: the settings, feature recipe and vocabulary of a run."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, cast

import chex
import msgspec
import numpy as np

from input_pipeline.annotations.splits import Record, videos_of
from input_pipeline.config import DataConfig, ExperimentConfig
from input_pipeline.demo.files import write_demo
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.video_set import VideoSet, fit_recipe, open_videos
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.config import as_plain_values, freeze
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import FORMAT, Manifest, RunFolder
from whenwhat_core.training.scores import ItemScores, Scores
from whenwhat_core.training.task import Examples, Params, Task

Arrays = dict[str, chex.Array]


def locate_data(data: DataConfig, run: RunFolder) -> DataConfig:
    """The paths to read. For a demo, this first generates its world in the run's folder."""
    if data.demo_videos:
        all_clips = any(kind.backbone for kind in data.feature_kinds().values())
        write_demo(run.demo_data, data.demo_videos, all_clips=all_clips)
    return data.in_demo(run.demo_data)


class Dataset[Example, Output, Prediction](Examples[Example], Protocol):
    """A split's examples. It also turns a task's output into predictions, and scores those."""

    videos: list[str]
    labelled: bool

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Output]]) -> list[Prediction]:
        """From each batch's indices and output, in the order of the annotations."""

    def mark(self, predictions: list[Prediction]) -> ItemScores: ...

    def with_wrong_videos(self) -> Self: ...

    def without_types(self) -> Self | None:
        """The split with the boundaries' types hidden, if it has any and they are optional."""


@dataclasses.dataclass(frozen=True)
class Experiment[C: ExperimentConfig, D: Dataset](abc.ABC):
    """All that the commands know about a model. Each model package has one subclass.

    `C` is the type of its config, and `D` that of a split's data set.
    """

    config: C
    recipes: dict[str, Recipe]  # by the setting that names the features
    vocabulary: Vocabulary
    labels: tuple[str, ...] = ()  # the types of boundary that training saw

    config_form: ClassVar[type[ExperimentConfig]]
    # The collections of `pretrained` that are never taken from `train.init_from`.
    refitted: ClassVar[tuple[str, ...]] = ()

    @property
    def task_name(self) -> str:
        return self.config.task

    @staticmethod
    @abc.abstractmethod
    def read(path: Path, data: DataConfig) -> list[Any]:
        """The records of an annotation file."""

    @classmethod
    @abc.abstractmethod
    def fit(
        cls,
        config: C,
        data: DataConfig,
        splits: Mapping[str, Sequence[Any]],
        earlier: Self | None = None,
    ) -> Self:
        """Takes the recipes, the vocabulary and the model's automatic settings from the data.

        `earlier` is the run that `train.init_from` names.
        """

    @property
    @abc.abstractmethod
    def task(self) -> Task: ...

    @abc.abstractmethod
    def dataset(self, records: Sequence[Any], data: DataConfig, *, training: bool = False) -> D: ...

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

    @classmethod
    def without_epochs(
        cls, config: C, data: DataConfig, splits: Mapping[str, Sequence[Any]]
    ) -> Self | None:
        """In place of `fit`, where there is so little data that a model is fitted at once."""
        return None

    @property
    def has_epochs(self) -> bool:
        return True

    def fit_at_once(self, training: D) -> tuple[Params, dict[str, Scores]]:
        """For a model that has no epochs: its weights, and its scores by cross-validation."""
        raise NotImplementedError

    def variants(self, training: D, val: D) -> list[Params]:
        """Each epoch's weights are scored on val with each of these added. The best one counts."""
        return [{}]

    def finish(
        self, weights: Params, training: D, val: D, predict: Callable[[Params, D], list[Any]]
    ) -> Params:
        """The best weights, with whatever is fitted once training has ended."""
        return weights

    @staticmethod
    def fit_recipes(data: DataConfig, splits: Mapping[str, Sequence[Record]]) -> dict[str, Recipe]:
        videos = videos_of([record for split in splits.values() for record in split])
        return {name: fit_recipe(name, data, videos) for name in data.feature_kinds()}

    def after(self, earlier: Self) -> Self:
        """This experiment, made to fit the weights of an earlier run that it starts from."""
        ours, theirs = ({n: r.streams for n, r in each.recipes.items()} for each in (self, earlier))
        if ours != theirs:
            raise InputError(f"train.init_from took other features: {theirs}, not {ours}.")
        return dataclasses.replace(self, vocabulary=self.vocabulary.after(earlier.vocabulary))

    def video_set(
        self, name: str, records: Sequence[Any], data: DataConfig, max_rows: int | None = None
    ) -> VideoSet:
        return open_videos(name, data, self.recipes[name], records, max_rows)

    def save(self, run: RunFolder, data_digest: str, begun: Manifest | None = None) -> None:
        """`begun` is the manifest of a run that resumes."""
        config, recipes = as_plain_values(self.config.values()), msgspec.to_builtins(self.recipes)
        run.write_manifest(
            Manifest(
                config,
                recipes,
                self.labels,
                data_digest,
                began_in_format=begun.began_in_format if begun else FORMAT,
                versions=(begun.versions or [{}]) if begun else [],
            )
        )
        self.vocabulary.save(run)

    @classmethod
    def read_config(cls, run: RunFolder, changes: Mapping[str, object] | None = None) -> C:
        """`changes` sets dotted names of settings that matter only in prediction."""
        config = run.read_manifest().config
        if (task := config["task"]) != (expected := cls.config_form.task):
            raise InputError(f"{run.folder} was trained for {task}, not for {expected}.")
        for name, value in (changes or {}).items():
            group, setting = name.split(".")
            if setting not in config.get(group, ()):
                raise InputError(f"A run for {task} has no `{setting}` to set.")
            config[group][setting] = value
        return cast(C, cls.config_form.from_values(config))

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
            for name in cls.config_form.shared_in_ensemble:
                setting = operator.attrgetter(name)
                agreement[f"`{name}` settings"] = setting(first.config) == setting(other.config)
            if different := [name for name, agrees in agreement.items() if not agrees]:
                raise InputError(
                    f"{runs[0].folder} and {run.folder} cannot form an ensemble: their "
                    f"{' and '.join(different)} differ."
                )
        return experiments
