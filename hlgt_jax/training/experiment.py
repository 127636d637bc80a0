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
from hlgt_jax.heads.formula import ADAPTER, FormulaWeights
from hlgt_jax.heads.matching import formula_variables
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.training import calibration
from hlgt_jax.training.adapter import fit_adapter
from hlgt_jax.training.dataset import GroundingDataset
from hlgt_jax.training.pairing import match_scales, matches_its_spans, own_text_tower
from hlgt_jax.training.predictions import Prediction
from hlgt_jax.training.refitting import Candidates, Label, candidates_of, cross_validate, refit
from hlgt_jax.training.task import GroundingTask
from hlgt_jax.training.words import TokenFeatures, VocabularyWords, Words
from input_pipeline import audit
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.batching.padding import ladder
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Arrays, Experiment
from input_pipeline.features.recipe import Recipe
from input_pipeline.features.store import ArrayStore
from input_pipeline.text.embedding_cache import cached_embeddings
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
from whenwhat_core.training.scores import FEWEST_VIDEOS, Scores
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

TEXT = "text_features"  # the name of their recipe, in a run that has them
_ON_MATCH = ("formula", "matching")  # the values of `model.queries` that need a pretrained match
# With fewer training sentences than this, only the formula's weights are fitted.
FEWEST_FOR_CORRECTION = 300
# The formula and the adapter are fitted to at most so many sentences, and the former to so many
# rows around each.
FORMULA_SENTENCES, ADAPTER_SENTENCES, FORMULA_ROWS = 400, 10_000, 1024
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
        may_match = "model.queries" in config.unresolved or config.model.queries in _ON_MATCH
        if may_match and (not earlier or earlier.works_untrained):
            experiment = experiment._paired(list(splits["train"]), data)
        if may_match and experiment._is_paired:
            config = config.resolved({"model.queries": "matching", "model.evidence_weight": 1.0})
        elif config.model.queries in _ON_MATCH:
            raise InputError(
                f"model.queries={config.model.queries} needs sentences and features that share a "
                "space."
            )
        else:
            config = config.resolved({"model.queries": "dense", "model.evidence_weight": 0.5})
        return cls(config, experiment.recipes, experiment.vocabulary)

    @classmethod
    def without_epochs(
        cls, config: Config, data: DataConfig, splits: Mapping[str, Sequence[Sentence]]
    ) -> Self | None:
        if config.model.queries == "formula":
            return cls.fit(config, data, splits)
        is_few = len(splits["train"]) < FEWEST_FOR_CORRECTION
        if not (
            is_few
            and "model.queries" in config.unresolved
            and cls._text_setting(config, cls.fit_recipes(data, splits))
        ):
            return None
        experiment = cls._with_text(config, data, splits, None)._paired(list(splits["train"]), data)
        chosen = config.resolved({"model.queries": "formula", "model.evidence_weight": 1.0})
        return (
            cls(chosen, experiment.recipes, experiment.vocabulary)
            if experiment._is_paired
            else None
        )

    @staticmethod
    def _text_setting(config: Config, recipes: Mapping[str, Recipe]) -> str:
        """What a new run's sentences are encoded by, or "" if it has a vocabulary."""
        if config.data.text_features or config.data.word_vectors:
            return config.data.text_features
        return own_text_tower(recipes["features"])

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
        else:
            setting = cls._text_setting(config, recipes)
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
        return self.config.model.queries in _ON_MATCH

    @property
    def has_epochs(self) -> bool:
        return self.config.model.queries != "formula"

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

    def formula(self, **fitted: np.ndarray) -> Params:
        """The formula's variables for this backbone, with any `FormulaWeights` that were fitted."""
        return formula_variables(
            FormulaWeights(match_scales(self.recipes[TEXT]).detection, **fitted)
        )

    def _candidates(self, training: GroundingDataset) -> tuple[list[Label], list[Candidates]]:
        labels = [each.cropped(FORMULA_ROWS) for each in training.labels(FORMULA_SENTENCES)]
        rows = ladder(max(len(label.rows) for label in labels), self.config.model.chapter)
        return labels, [candidates_of(label, rows) for label in labels]

    def fit_at_once(self, training: GroundingDataset) -> tuple[Params, dict[str, Scores]]:
        labels, candidates = self._candidates(training)
        terms = refit(candidates)
        scores, learned = cross_validate(candidates, [label.video for label in labels], terms)
        logger.info("%s", learned)
        return self.formula(terms=terms) | calibration.uncalibrated(), scores

    def pretrained(self, training: GroundingDataset) -> Params:
        if self.works_untrained:
            return self.formula(terms=refit(self._candidates(training)[1]))
        if self.config.model.queries != "dense":
            return {}
        return {STATISTICS: {"head": {"embed_scene": {"mean": training.mean_row()}}}}

    def variants(self, training: GroundingDataset, val: GroundingDataset) -> list[Params]:
        if self.works_untrained:
            # The correction is trained without the adapter. That matches the training sentences far
            # better than any others, so the correction would learn to trust it too much.
            labels, held_out = (split.labels(ADAPTER_SENTENCES) for split in (training, val))
            adapter = fit_adapter(labels, held_out, match_scales(self.recipes[TEXT]).detection[0])
            return [{ADAPTER: self.formula(adapter=adapter)[ADAPTER]} | calibration.uncalibrated()]
        can_choose = self.config.model.queries == "dense" and calibration.can_fit(val.sentences)
        factors = calibration.EVIDENCE_FACTORS if can_choose else [1.0]
        return [calibration.uncalibrated(factor) for factor in factors]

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
        texts = [sentence.text for sentence in sentences]
        return TokenFeatures(
            texts, store, self.recipes[TEXT], self.recipes["features"], self.config
        )

    def _annotated_words(self, sentences: list[Sentence]) -> Words:
        if TEXT in self.recipes:
            return self._token_features(sentences)
        texts = [sentence.text for sentence in sentences]
        return VocabularyWords(texts, self.vocabulary, self.config)

    @functools.cached_property
    def _text_encoder(self) -> TextEncoder:
        return encoder_of(self.recipes[TEXT])

    def embedded(self, texts: Sequence[str]) -> Words:
        """With no words, but enough for the formula. The embeddings are kept in the cache."""
        rows, ones = cached_embeddings(self._text_encoder, texts), [1] * len(texts)
        recipes = self.recipes[TEXT], self.recipes["features"]
        return TokenFeatures(texts, ArrayStore(rows, ones, ones), *recipes, self.config)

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
            result = TokenFeatures(texts, store, recipe, self.recipes["features"], self.config)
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
            in_rows_space = inputs.get("embedding"), inputs.get("hashed_words")
            sentences = Sentences(words, inputs["word_count"], jnp.int32(0), *in_rows_space)
            output = task.model.apply(params, *jax.tree.map(lambda x: x[None], (videos, sentences)))
            ranking = task.rank([task], [params], [output])
            ranking = ranking._replace(spans=ranking.spans * inputs["seconds"])
            return {name: value[0] for name, value in ranking._asdict().items()}

        words: Any = np.zeros(self.config.data.max_words, np.int32)
        if text := self.recipes.get(TEXT):
            words = np.zeros((len(words), text.row_size), np.float32)
        names = ["embedding"] if self.works_untrained else []
        if text and names and recipe.streams[text.paired_stream or 0].word_columns:
            names.append("hashed_words")
        return ground, dict.fromkeys(names, np.zeros(recipe.row_size, np.float32)) | {
            "features": np.zeros(
                (rows or self.config.model.max_rows or EXPORTED_ROWS, recipe.row_size), np.float32
            ),
            "rows": np.int32(0),
            "seconds": np.float32(0),
            "words": words,
            "word_count": np.int32(0),
        }
