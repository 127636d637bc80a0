"""Grounding, as the commands see it."""

import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from hlgt_jax import calibration
from hlgt_jax.config import Config
from hlgt_jax.dataset import GroundingDataset
from hlgt_jax.embeddings import STATISTICS
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.predictions import Prediction
from hlgt_jax.task import GroundingTask
from hlgt_jax.words import TokenFeatures, VocabularyWords, Words
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.annotations.splits import videos_of
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Arrays, Experiment
from input_pipeline.features.store import ArrayStore
from input_pipeline.text.encoders import encode_texts, open_text_store, text_recipe
from input_pipeline.text.vocabulary import RESERVED, Vocabulary, split_words
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.limits import check_sentence
from whenwhat_core.training.scores import FEWEST_VIDEOS
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

TEXT = "text_features"  # the name of their recipe, in a run that has them
EXPORTED_ROWS = 512  # room for a video in an exported model, unless the user says


class GroundingExperiment(Experiment[Config, Sentence, GroundingDataset, Prediction]):
    task_name = "grounding"
    config_form = Config
    required_data = ("train", "features")
    demo_annotations = "{}.jsonl"
    input_settings = (
        "model.max_rows",
        "model.chapter",
        "model.queries",
        "model.shortest_anchor",
        "model.anchor_lengths",
        "data.max_words",
    )

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Sentence]:
        return read_sentences(path, data.paths()["durations"])

    @staticmethod
    def fit_text(
        config: Config, splits: Mapping[str, Sequence[Sentence]]
    ) -> tuple[Vocabulary, tuple[()]]:
        if config.data.text_features:
            return Vocabulary(RESERVED), ()
        words = {
            name: {word for sentence in split for word in split_words(sentence.text)}
            for name, split in splits.items()
        }
        others = set().union(*words.values())
        return Vocabulary.build(words["train"], others, config.data.word_vectors), ()

    @classmethod
    def fit(
        cls, config: Config, data: DataConfig, splits: Mapping[str, Sequence[Sentence]]
    ) -> Self:
        experiment = super().fit(config, data, splits)
        if setting := config.data.text_features:
            sentences = [sentence for split in splits.values() for sentence in split]
            experiment.recipes[TEXT] = text_recipe(setting, sentences)
        return experiment

    @property
    def task(self) -> GroundingTask:
        return GroundingTask(self.config, len(self.vocabulary))

    def dataset(
        self, records: Sequence[Sentence], data: DataConfig, *, training: bool = False
    ) -> GroundingDataset:
        videos = self.video_set("features", records, data, self.config.model.max_rows)
        return GroundingDataset(
            list(records), videos, self._annotated_words, self.config, training=training
        )

    def pretrained(self, training: GroundingDataset) -> Params:
        if self.config.model.queries != "dense":
            return {}
        return {STATISTICS: {"head": {"embed_scene": {"mean": training.mean_row()}}}}

    def finish(
        self,
        weights: Params,
        val: GroundingDataset,
        predict: Callable[[Params, GroundingDataset], list[Prediction]],
    ) -> Params:
        def quality(attempt: tuple[Params, list[Prediction]]) -> float:
            return statistics.fmean(val.mark(attempt[1]).scores().values())

        labelled = [sentence for sentence in val.sentences if sentence.spans]
        videos = len(videos_of(labelled))
        if videos < FEWEST_VIDEOS or len(labelled) < calibration.FEWEST_SENTENCES:
            logger.warning(
                "The scores are not calibrated: that takes a val split of %d videos and %d "
                "sentences, and this one has %d and %d.",
                *(FEWEST_VIDEOS, calibration.FEWEST_SENTENCES, videos, len(labelled)),
            )
            return weights | calibration.uncalibrated()
        options = [weights | calibration.uncalibrated(trust) for trust in calibration.TRUSTS]
        weights, right = max(((each, predict(each, val)) for each in options), key=quality)
        wrong = predict(weights, val.with_wrong_videos())
        lines = weights[calibration.CALIBRATION] | calibration.fit(val.sentences, right, wrong)
        return weights | {calibration.CALIBRATION: lines}

    def _annotated_words(self, sentences: list[Sentence]) -> Words:
        if recipe := self.recipes.get(TEXT):
            return TokenFeatures(
                open_text_store(sentences, self.config.data.text_features, recipe), self.config
            )
        return VocabularyWords(
            [sentence.text for sentence in sentences], self.vocabulary, self.config
        )

    def typed_words(self, texts: Sequence[str]) -> Words:
        """For sentences that come from a person."""
        for text in texts:
            check_sentence(text, "The sentence")
            if not (words := split_words(text)):
                raise InputError(f"The sentence {text!r} has no words.")
            if TEXT not in self.recipes and (
                unknown := [w for w in words if w not in self.vocabulary]
            ):
                logger.warning("The run does not know these words: %s", first_few(unknown))
        result: Words
        if recipe := self.recipes.get(TEXT):
            rows, lengths = zip(*encode_texts(texts, recipe), strict=True)
            store = ArrayStore(np.concatenate(rows), lengths, lengths)
            result = TokenFeatures(store, self.config)
        else:
            result = VocabularyWords(texts, self.vocabulary, self.config)
        if result.cut.any():
            logger.warning("A sentence is cut to %d words.", self.config.data.max_words)
        return result

    def serving(
        self, params: Params, rows: int | None
    ) -> tuple[Callable[[Arrays], Arrays], Arrays]:
        task, recipe, vectors = self.task, self.recipes["features"], self.vocabulary.vectors

        def ground(inputs: Arrays) -> Arrays:
            words = inputs["words"] if vectors is None else jnp.asarray(vectors)[inputs["words"]]
            videos = Videos(
                recipe.prepare_joined(inputs["features"]), inputs["rows"], inputs["seconds"]
            )
            sentences = Sentences(words, inputs["word_count"], jnp.zeros((), jnp.int32))
            output = task.model.apply(params, *jax.tree.map(lambda x: x[None], (videos, sentences)))
            ranking = task.rank([task], [params], [output])
            ranking = ranking._replace(spans=ranking.spans * inputs["seconds"])
            return {name: value[0] for name, value in ranking._asdict().items()}

        words: Any = np.zeros(self.config.data.max_words, np.int32)
        if text := self.recipes.get(TEXT):
            words = np.zeros((len(words), text.row_size), np.float32)
        return ground, {
            "features": np.zeros(
                (rows or self.config.model.max_rows or EXPORTED_ROWS, recipe.row_size), np.float32
            ),
            "rows": np.int32(0),
            "seconds": np.float32(0),
            "words": words,
            "word_count": np.int32(0),
        }
