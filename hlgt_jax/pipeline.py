"""Grounding, as the commands see it."""

from pathlib import Path
from typing import Any

from hlgt_jax.config import Config
from hlgt_jax.examples import GroundingExamples
from hlgt_jax.task import GroundingTask
from input_pipeline.annotations import Sentence, read_sentences
from input_pipeline.config import DataConfig
from input_pipeline.pipeline import Pipeline
from input_pipeline.text import Vocabulary, split_words


class GroundingPipeline(Pipeline):
    config: Config

    task_name = "grounding"
    config_form = Config
    required_data = ("train", "features")
    demo_annotations = "{}.jsonl"
    input_settings = ("model.max_rows", "model.queries", "data.max_words")

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Sentence]:
        return read_sentences(path, data.paths()["durations"])

    @staticmethod
    def fit_text(config: Config, splits: dict[str, list[Any]]) -> tuple[Vocabulary, tuple[()]]:
        words = {
            name: {word for sentence in split for word in split_words(sentence.text)}
            for name, split in splits.items()
        }
        others = set().union(*words.values())
        return Vocabulary.build(words["train"], others, config.data.word_vectors), ()

    @property
    def task(self) -> GroundingTask:
        return GroundingTask(self.config, len(self.vocabulary))

    def examples(
        self, records: list[Sentence], data: DataConfig, *, training: bool = False
    ) -> GroundingExamples:
        videos = self.video_set("features", records, data, self.config.model.max_rows)
        return GroundingExamples(records, videos, self.vocabulary, self.config, training=training)
