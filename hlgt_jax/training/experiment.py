"""The grounding experiment: how a run reads its text, chooses its head, and is calibrated."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from hlgt_jax.config import Config
from hlgt_jax.embeddings import STATISTICS
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.training import calibration
from hlgt_jax.training.dataset import GroundingDataset
from hlgt_jax.training.pairing import match_scales, matches_its_spans, own_text_tower
from hlgt_jax.training.predictions import Prediction
from hlgt_jax.training.task import GroundingTask
from hlgt_jax.training.words import TokenFeatures, VocabularyWords, Words
from input_pipeline import audit
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Arrays, Experiment
from input_pipeline.features.store import ArrayStore
from input_pipeline.text.encoders import (
    encode_texts,
    encoder_of,
    open_text_store,
    pairings,
    text_recipe,
)
from input_pipeline.text.vocabulary import RESERVED, Vocabulary, split_words
from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.limits import check_sentence
from whenwhat_core.training.scores import FEWEST_VIDEOS
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

TEXT = "text_features"  # the name of their recipe, in a run that has them
HALF_CORRECTION_AT = 300  # With this many training examples, half of the correction is used.
EXPORTED_ROWS = 512  # room for a video in an exported model, unless the user says


class GroundingExperiment(Experiment[Config, GroundingDataset]):
    config_form = Config

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Sentence]:
        return read_sentences(path, data.paths()["durations"])

    @classmethod
    def fit(
        cls,
        config: Config,
        data: DataConfig,
        splits: Mapping[str, Sequence[Sentence]],
        earlier: Self | None = None,
    ) -> Self:
        experiment = cls._with_text(config, data, splits, earlier)
        may_match = "model.queries" in config.unresolved or config.model.queries == "matching"
        if may_match and (not earlier or earlier.works_untrained):
            experiment = experiment._paired(list(splits["train"]), data)
        if may_match and experiment._is_paired:
            config = config.resolved({"model.queries": "matching", "model.evidence_weight": 1.0})
        elif config.model.queries == "matching":
            raise InputError("The matching head needs sentences and features that share a space.")
        else:
            config = config.resolved({"model.queries": "dense", "model.evidence_weight": 0.5})
        return cls(config, experiment.recipes, experiment.vocabulary)

    @classmethod
    def _with_text(
        cls,
        config: Config,
        data: DataConfig,
        splits: Mapping[str, Sequence[Sentence]],
        earlier: Self | None,
    ) -> Self:
        """With the recipe of a text encoder, if the run has one, or else with a vocabulary."""
        recipes, setting = cls.fit_recipes(data, splits), config.data.text_features
        if earlier:  # Its weights fit only its own text encoder.
            text = earlier.recipes.get(TEXT)
            if text and text.streams[0].backbone and setting in ("", text.streams[0].backbone):
                return cls(config, recipes | {TEXT: text}, Vocabulary(RESERVED))
        elif not (setting or config.data.word_vectors):
            setting = own_text_tower(recipes["features"])
        if not setting:
            words = {
                name: {word for sentence in split for word in split_words(sentence.text)}
                for name, split in splits.items()
            }
            others = set().union(*words.values())
            return cls(config, recipes, Vocabulary.build(words["train"], others, data.word_vectors))
        text = text_recipe(setting, [sentence for split in splits.values() for sentence in split])
        return cls(config, recipes | {TEXT: text}, Vocabulary(RESERVED))

    @property
    def _is_paired(self) -> bool:
        return TEXT in self.recipes and self.recipes[TEXT].paired_stream is not None

    def _paired(self, training: list[Sentence], data: DataConfig) -> Self:
        """With the text recipe paired to a stream of features that shares its space, if any."""
        if TEXT not in self.recipes or self._is_paired:
            return self
        text, features = self.recipes[TEXT], self.recipes["features"]
        for recipe in pairings(self.config.data.text_features, text, features, training[0]):
            paired = dataclasses.replace(self, recipes=self.recipes | {TEXT: recipe})
            stream = features.streams[recipe.paired_stream or 0]
            shared = bool(stream.backbone) and stream.backbone == text.streams[0].backbone
            if not shared:
                with audit.collect(quietly=True):
                    videos = self.video_set("features", training, data, self.config.model.max_rows)
                    shared = matches_its_spans(training, paired._token_features(training), videos)
            if shared:
                logger.info("Training starts from the sentences' match with %s.", stream.name)
                return paired
        return self

    @property
    def works_untrained(self) -> bool:
        """Whether the run scores by the pretrained match of sentences and rows."""
        return self.config.model.queries == "matching"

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
        if self.works_untrained:
            detection = np.array(match_scales(self.recipes[TEXT]).detection, np.float32)
            return {STATISTICS: {"head": {"detection": detection}}}
        if self.config.model.queries != "dense":
            return {}
        return {STATISTICS: {"head": {"embed_scene": {"mean": training.mean_row()}}}}

    def variants(
        self, weights: Params, training: GroundingDataset, val: GroundingDataset
    ) -> list[Params]:
        factors: Sequence[float] = [1.0]
        if self.works_untrained:
            # A correction that was learned from few examples is mostly noise. A video's sentences
            # are not independent, so the count lies between that of sentences and that of videos.
            count = (len(training.sentences) * len(training.videos)) ** 0.5
            factors = [1.0 if self.config.train.init_from else count / (count + HALF_CORRECTION_AT)]
        elif self.config.model.queries == "dense" and calibration.can_fit(val.sentences):
            factors = calibration.EVIDENCE_FACTORS
        return [weights | calibration.uncalibrated(factor) for factor in factors]

    def finish(
        self,
        weights: Params,
        training: GroundingDataset,
        val: GroundingDataset,
        predict: Callable[[Params, GroundingDataset], list[Prediction]],
    ) -> Params:
        if not calibration.can_fit(val.sentences):
            logger.warning(
                "The scores are not calibrated: val needs %d videos and %d sentences for that.",
                *(FEWEST_VIDEOS, calibration.FEWEST_SENTENCES),
            )
            return weights
        val = val.with_supports()
        found = val.sentences, predict(weights, val), predict(weights, val.with_wrong_videos())
        fitted = weights[calibration.CALIBRATION] | calibration.fit(*found)
        # With a pretrained match, an event's score is that of its peak.
        events = {} if self.works_untrained else calibration.fit_events(*found)
        return weights | {calibration.CALIBRATION: fitted} | events

    def _token_features(self, sentences: list[Sentence]) -> TokenFeatures:
        store = open_text_store(sentences, self.config.data.text_features, self.recipes[TEXT])
        return TokenFeatures(store, self.recipes[TEXT], self.recipes["features"], self.config)

    def _annotated_words(self, sentences: list[Sentence]) -> Words:
        if TEXT in self.recipes:
            return self._token_features(sentences)
        texts = [sentence.text for sentence in sentences]
        return VocabularyWords(texts, self.vocabulary, self.config)

    @functools.cached_property
    def _text_encoder(self) -> TextEncoder:
        return encoder_of(self.recipes[TEXT])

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
            rows, lengths = zip(*encode_texts(texts, recipe, self._text_encoder), strict=True)
            store = ArrayStore(np.concatenate(rows), lengths, lengths)
            result = TokenFeatures(store, recipe, self.recipes["features"], self.config)
            encoder = self._text_encoder
            result.cut |= result.lengths >= encoder.max_tokens
            result.unknown = np.array([not encoder.can_read(text) for text in texts])
            for text in np.array(texts)[result.unknown]:
                logger.warning("%s cannot read the letters of `%s`.", encoder.name, text)
        else:
            result = VocabularyWords(texts, self.vocabulary, self.config)
        if result.cut.any():
            unit, most = "tokens" if recipe else "words", result.lengths.max()
            logger.warning("A sentence is cut to its first %d %s.", most, unit)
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
            sentences = Sentences(
                words, inputs["word_count"], jnp.zeros((), jnp.int32), inputs.get("embedding")
            )
            output = task.model.apply(params, *jax.tree.map(lambda x: x[None], (videos, sentences)))
            ranking = task.rank([task], [params], [output])
            ranking = ranking._replace(spans=ranking.spans * inputs["seconds"])
            return {name: value[0] for name, value in ranking._asdict().items()}

        words: Any = np.zeros(self.config.data.max_words, np.int32)
        if text := self.recipes.get(TEXT):
            words = np.zeros((len(words), text.row_size), np.float32)
        embedding = {"embedding": np.zeros(recipe.row_size, np.float32)}
        return ground, (embedding if self.works_untrained else {}) | {
            "features": np.zeros(
                (rows or self.config.model.max_rows or EXPORTED_ROWS, recipe.row_size), np.float32
            ),
            "rows": np.int32(0),
            "seconds": np.float32(0),
            "words": words,
            "word_count": np.int32(0),
        }
