"""Captioning, as the commands see it."""

import logging
from pathlib import Path
from typing import Any

from gebc_jax.config import Config
from gebc_jax.examples import CaptionExamples
from gebc_jax.inputs import END_WORD, caption_words
from gebc_jax.task import CaptioningTask
from input_pipeline.boundaries import Boundary, read_boundaries
from input_pipeline.config import DataConfig
from input_pipeline.pipeline import Pipeline
from input_pipeline.text import Vocabulary

logger = logging.getLogger(__name__)


class CaptioningPipeline(Pipeline):
    config: Config

    task_name = "captioning"
    config_form = Config
    required_data = ("train",)
    demo_annotations = "{}_boundaries.json"
    input_settings = ("window", "data.max_words")

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Boundary]:
        return read_boundaries(path, data.paths()["durations"])

    @staticmethod
    def fit_text(
        config: Config, splits: dict[str, list[Any]]
    ) -> tuple[Vocabulary, tuple[str, ...]]:
        # Only words of the training captions, since the model chooses among them.
        boundaries: list[Boundary] = splits["train"]
        labels = sorted({b.label for b in boundaries if b.label and config.model.label})
        texts = {text for boundary in boundaries for text in boundary.captions or ()}
        words = {word for text in texts.union(labels) for word in caption_words(text)}
        if config.model.label and not labels:
            logger.info("The training boundaries have no labels, so the run will ignore labels.")
        if not config.data.feature_kinds():
            logger.info("No features are set, so this is a video-blind model.")
        vocabulary = Vocabulary.closed([END_WORD, *sorted(words)], config.data.word_vectors)
        return vocabulary, tuple(labels)

    @property
    def task(self) -> CaptioningTask:
        return CaptioningTask(self.config, self.vocabulary)

    def examples(
        self, records: list[Boundary], data: DataConfig, *, training: bool = False
    ) -> CaptionExamples:
        kinds = {name: self.video_set(name, records, data) for name in self.recipes}
        return CaptionExamples(
            records, kinds, self.vocabulary, self.labels, self.config, training=training
        )
