"""Grounding, as the commands see it."""

from pathlib import Path

from hlgt_jax.config import Config
from hlgt_jax.examples import GroundingExamples
from hlgt_jax.task import GroundingTask
from input_pipeline.annotations import Sentence, read_sentences
from input_pipeline.config import DataConfig
from input_pipeline.pipeline import Pipeline
from input_pipeline.text import split_words


class GroundingPipeline(Pipeline):
    config: Config

    task_name = "grounding"
    config_form = Config
    demo_annotations = "{}.jsonl"

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Sentence]:
        return read_sentences(path, data.paths()["durations"])

    @staticmethod
    def words(record: Sentence) -> list[str]:
        return split_words(record.text)

    @property
    def task(self) -> GroundingTask:
        return GroundingTask(self.config, len(self.vocabulary))

    def examples(
        self, records: list[Sentence], data: DataConfig, *, training: bool = False
    ) -> GroundingExamples:
        sources = self.sources(data)
        return GroundingExamples(
            records, sources, self.recipe, self.vocabulary, self.config, training=training
        )
