"""What ties a model to its data: the settings, feature recipe and vocabulary of a run."""

import abc
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import msgspec
import numpy as np

from input_pipeline.config import SPLITS, DataConfig
from input_pipeline.demo import write_demo
from input_pipeline.features import FeatureSource
from input_pipeline.recipe import Recipe
from input_pipeline.splits import videos_of
from input_pipeline.text import Vocabulary
from whenwhat_core.config import freeze
from whenwhat_core.errors import InputError
from whenwhat_core.run import Manifest, Run
from whenwhat_core.task import Examples, Scores, Task


class Split(Examples, Protocol):
    """Examples that can also turn a task's output into predictions, and score those."""

    videos: list[str]
    labelled: bool

    def predictions(self, outputs: Iterable[tuple[np.ndarray, Any]]) -> list[Any]: ...

    def score(self, predictions: list[Any]) -> Scores: ...

    def with_wrong_videos(self) -> "Split": ...


@dataclasses.dataclass(frozen=True)
class Pipeline(abc.ABC):
    """Each model package fills this in once; the commands know nothing else about a model."""

    config: Any
    recipe: Recipe
    vocabulary: Vocabulary

    task_name: ClassVar[str]
    config_form: ClassVar[type]
    demo_annotations: ClassVar[str]  # the name of a split's file in the demo world

    @staticmethod
    @abc.abstractmethod
    def read(path: Path, data: DataConfig) -> list[Any]:
        """The records of an annotation file."""

    @staticmethod
    @abc.abstractmethod
    def words(record: Any) -> list[str]: ...

    @property
    @abc.abstractmethod
    def task(self) -> Task: ...

    @abc.abstractmethod
    def examples(
        self, records: list[Any], data: DataConfig, *, training: bool = False
    ) -> Split: ...

    @classmethod
    def locate_data(cls, data: DataConfig, run: Run) -> DataConfig:
        """Points the paths that a demo leaves empty at the demo world, made if need be."""
        if not data.demo_videos:
            return data
        folder = run.folder / "data"
        write_demo(folder, data.demo_videos)
        names = {split: cls.demo_annotations.format(split) for split in SPLITS}
        paths: dict[str, Any] = {
            setting: getattr(data, setting) or str(folder / name)
            for setting, name in (names | {"features": "features"}).items()
        }
        return dataclasses.replace(data, **paths)

    @classmethod
    def fit(cls, config: Any, data: DataConfig, splits: dict[str, list[Any]]) -> Self:
        """Reads the recipe and the vocabulary off the data."""
        records = [record for split in splits.values() for record in split]
        sources = [FeatureSource(path) for path in data.paths()["features"]]
        recipe = Recipe.of(sources, videos_of(records), step=data.step, normalize=data.normalize)
        vocabulary = Vocabulary.build(
            (word for record in splits["train"] for word in cls.words(record)),
            (word for record in records for word in cls.words(record)),
            Path(data.word_vectors) if data.word_vectors else None,
        )
        return cls(config, recipe, vocabulary)

    def sources(self, data: DataConfig) -> list[FeatureSource]:
        paths = data.paths()["features"]
        self.recipe.check_sources(paths)
        return [FeatureSource(path) for path in paths]

    def save(self, run: Run, data_digest: str) -> None:
        config, recipe = msgspec.to_builtins((self.config, self.recipe))
        run.write_manifest(Manifest(config, recipe, data_digest))
        self.vocabulary.save(run.folder)

    @classmethod
    def load(cls, run: Run) -> Self:
        manifest = run.read_manifest()
        if (task := manifest.config["task"]) != cls.task_name:
            raise InputError(f"{run.folder} was trained for {task}, not for {cls.task_name}.")
        config: Any = freeze(manifest.config, cls.config_form)
        vocabulary = Vocabulary.load(run.folder, with_vectors=bool(config.data.word_vectors))
        return cls(config, freeze(manifest.recipe, Recipe), vocabulary)
