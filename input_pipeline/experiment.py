"""What ties a model to its data: the settings, feature recipe and vocabulary of a run."""

import abc
import dataclasses
import io
import operator
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import msgspec
import numpy as np

from input_pipeline.annotations.splits import videos_of
from input_pipeline.config import SPLITS, DataConfig
from input_pipeline.demo.files import write_demo
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.sources import fit_recipe, open_videos
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import replace_file
from whenwhat_core.runs.folder import Manifest, RunFolder
from whenwhat_core.training.scores import Marks
from whenwhat_core.training.task import Examples, Params, Task

Arrays = dict[str, Any]


class Split(Examples, Protocol):
    """Examples that can also turn a task's output into predictions, and score those."""

    videos: list[str]
    labelled: bool

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Any]: ...

    def mark(self, predictions: list[Any]) -> Marks: ...

    def with_wrong_videos(self) -> "Split": ...


@dataclasses.dataclass(frozen=True)
class Experiment(abc.ABC):
    """Each model package fills this in once; the commands know nothing else about a model."""

    config: Any
    recipes: dict[str, Recipe]  # by the setting that names the features
    vocabulary: Vocabulary
    labels: tuple[str, ...] = ()  # the types of boundary that training saw

    task_name: ClassVar[str]
    config_form: ClassVar[type]
    required_data: ClassVar[tuple[str, ...]]
    # The settings, or their groups, in which the runs of an ensemble must agree.
    input_settings: ClassVar[tuple[str, ...]]
    demo_annotations: ClassVar[str]  # the name of a split's file in the demo world

    @staticmethod
    @abc.abstractmethod
    def read(path: Path, data: DataConfig) -> list[Any]:
        """The records of an annotation file."""

    @staticmethod
    @abc.abstractmethod
    def fit_text(config: Any, splits: dict[str, list[Any]]) -> tuple[Vocabulary, tuple[str, ...]]:
        """The vocabulary and the labels."""

    @property
    @abc.abstractmethod
    def task(self) -> Task: ...

    @abc.abstractmethod
    def examples(
        self, records: list[Any], data: DataConfig, *, training: bool = False
    ) -> Split: ...

    @abc.abstractmethod
    def serving(
        self, params: Params, rows: int | None
    ) -> tuple[Callable[[Arrays], Arrays], Arrays]:
        """Prediction for one input of plain named arrays, with an input of the right shapes."""

    @staticmethod
    @abc.abstractmethod
    def submission(split: str, predictions: list[Any]) -> tuple[str, bytes]:
        """The name and content of a split's file in the benchmark's submission."""

    def write_submission(self, path: Path, splits: Mapping[str, list[Any]]) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for split, predictions in splits.items():
                archive.writestr(*self.submission(split, predictions))
        replace_file(path, content.getvalue())

    def pretrained(self, training: Any) -> dict[str, Params]:
        """Groups of weights that training starts from, beside those that `Task.init` makes."""
        return {}

    def finish(
        self, weights: Params, val: Any, predict: Callable[[Params, Any], list[Any]]
    ) -> Params:
        """The best weights, with whatever is fitted on val once training has ended."""
        return weights

    @classmethod
    def locate_data(cls, data: DataConfig, run: RunFolder) -> DataConfig:
        """Points the paths that a demo leaves empty at the demo world, made if need be."""
        if not data.demo_videos:
            return data
        folder = run.folder / "data"
        # A kind of feature that has a backbone of its own is made from the clips themselves.
        kinds = {
            name: "videos" if kind.backbone else "features"
            for name, kind in data.feature_kinds().items()
        }
        write_demo(folder, data.demo_videos, all_clips="videos" in kinds.values())
        names = {split: cls.demo_annotations.format(split) for split in SPLITS}
        paths: dict[str, Any] = {
            setting: getattr(data, setting) or str(folder / name)
            for setting, name in (names | kinds).items()
        }
        return dataclasses.replace(data, **paths)

    @classmethod
    def fit(cls, config: Any, data: DataConfig, splits: dict[str, list[Any]]) -> Self:
        """Reads the recipes and the vocabulary off the data."""
        videos = videos_of([record for split in splits.values() for record in split])
        recipes = {name: fit_recipe(name, data, videos) for name in data.feature_kinds()}
        return cls(config, recipes, *cls.fit_text(config, splits))

    def after(self, earlier: Self) -> Self:
        """Fit to start from the weights of an earlier run."""
        ours, theirs = ({n: r.streams for n, r in each.recipes.items()} for each in (self, earlier))
        if ours != theirs:
            raise InputError(f"train.init_from took other features: {theirs}, not {ours}.")
        return dataclasses.replace(self, vocabulary=self.vocabulary.after(earlier.vocabulary))

    def video_set(
        self, name: str, records: list[Any], data: DataConfig, max_rows: int | None = None
    ) -> VideoSet:
        return open_videos(name, data, self.recipes[name], records, max_rows)

    def save(self, run: RunFolder, data_digest: str) -> None:
        config, recipes = msgspec.to_builtins((self.config, self.recipes))
        run.write_manifest(Manifest(config, recipes, self.labels, data_digest))
        self.vocabulary.save(run)

    @classmethod
    def load(cls, run: RunFolder, changes: Mapping[str, Any] | None = None) -> Self:
        """`changes` sets dotted names of settings that matter only in prediction."""
        manifest = run.read_manifest()
        if (task := manifest.config["task"]) != cls.task_name:
            raise InputError(f"{run.folder} was trained for {task}, not for {cls.task_name}.")
        for name, value in (changes or {}).items():
            group, setting = name.split(".")
            if setting not in manifest.config.get(group, ()):
                raise InputError(f"A run for {task} has no `{setting}` to set.")
            manifest.config[group][setting] = value
        config: Any = freeze(manifest.config, cls.config_form)
        vocabulary = Vocabulary.load(run, with_vectors=bool(config.data.word_vectors))
        return cls(config, freeze(manifest.recipes, dict[str, Recipe]), vocabulary, manifest.labels)

    @classmethod
    def load_ensemble(
        cls, runs: Sequence[RunFolder], changes: Mapping[str, Any] | None = None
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
