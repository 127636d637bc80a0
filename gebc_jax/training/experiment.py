"""Captioning, as the commands see it."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import jax
import numpy as np

from gebc_jax.config import CaptionDataConfig, Config
from gebc_jax.extensions.consensus import WORD_STATISTICS
from gebc_jax.extensions.detection import boundary_f1, find_boundaries
from gebc_jax.extensions.learned_detector import DETECTOR, fit_detector
from gebc_jax.extensions.pooling import STATISTICS, whitening
from gebc_jax.extensions.sentence_memory import SENTENCE_MEMORY
from gebc_jax.inputs import Example, Frames, Windows
from gebc_jax.training import text_only
from gebc_jax.training.dataset import CaptionDataset
from gebc_jax.training.predictions import Prediction
from gebc_jax.training.preprocessing import END_WORD, caption_words, label_ids
from gebc_jax.training.sizing import sized
from gebc_jax.training.task import CaptioningTask
from input_pipeline.annotations.boundaries import Boundary, read_boundaries
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Arrays, Experiment
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.backbones.families import load_backbone
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import BACKBONES, Params

logger = logging.getLogger(__name__)

WHITENED_VIDEOS = 300  # whose rows give the features' statistics
# Trained on more captions than this alone, a run leaves out the words that only one of them has.
MANY_BOUNDARIES = 1000


class CaptioningExperiment(Experiment[Config, CaptionDataset]):
    config_form = Config
    refitted = (WORD_STATISTICS, SENTENCE_MEMORY)

    @staticmethod
    def read(path: Path, data: DataConfig) -> list[Boundary]:
        return read_boundaries(path, data.paths()["durations"])

    @classmethod
    def fit(
        cls,
        config: Config,
        data: DataConfig,
        splits: Mapping[str, Sequence[Boundary]],
        earlier: Self | None = None,
    ) -> Self:
        boundaries, fewest_uses = splits["train"], 1
        if config.data.text_only:
            recipes = {"features": text_only.text_recipe(config.data)}
            boundaries = text_only.most_telling(boundaries, config.data.stand_ins)
            fewest_uses = 2 if len(boundaries) > MANY_BOUNDARIES else 1
            logger.info(
                "Captions stand in for the frames of %s boundaries.", f"{len(boundaries):,}"
            )
        else:
            recipes = cls.fit_recipes(data, splits)
        config = sized(config, boundaries, earlier.config if earlier else None)
        # Only words of the training captions, since the model chooses among them.
        labels = sorted({b.label for b in boundaries if b.label and config.model.label})
        uses = Counter(word for b in boundaries for word in set(text_only.words_of(b)))
        words = {word for word in uses if uses[word] >= fewest_uses}
        words.update(*map(caption_words, labels))
        if config.model.label and not labels:
            logger.info("The training boundaries have no labels, so the run will ignore labels.")
        if not config.data.feature_kinds():
            logger.info("No features are set, so this is a video-blind model.")
        vocabulary = Vocabulary.closed([END_WORD, *sorted(words)], config.data.word_vectors)
        return cls(config, recipes, vocabulary, tuple(labels))

    @property
    def task(self) -> CaptioningTask:
        backbones = {
            name: recipe.backbone() for name, recipe in self.recipes.items() if recipe.network
        }
        task = text_only.TextOnlyTask if self.config.data.text_only else CaptioningTask
        return task(self.config, self.vocabulary, backbones)

    def pretrained(self, training: CaptionDataset) -> Params:
        names = {kind: self.recipes[kind].streams[0].backbone for kind in self.task.backbones}
        weights = {kind: load_backbone(name)[1] for kind, name in names.items()}
        pretrained: Params = {BACKBONES: weights} if weights else {}
        if whitened := self.task.whitened:
            rows = {kind: training.some_rows(kind, WHITENED_VIDEOS) for kind in whitened}
            pretrained[STATISTICS] = {
                f"pool_{kind}": {"whitening": whitening(rows[kind])} for kind in rows
            }
        if self.config.decode.consensus:
            pretrained[WORD_STATISTICS] = training.word_statistics()._asdict()
        if self.config.data.text_only:
            recipe = self.recipes["features"]
            pretrained |= text_only.sentence_memory(training, self.vocabulary, recipe)
        return pretrained

    def dataset(
        self, records: Sequence[Boundary], data: DataConfig, *, training: bool = False
    ) -> CaptionDataset:
        if isinstance(data, CaptionDataConfig) and data.text_only:
            chosen = text_only.most_telling(records, data.stand_ins)
            recipe = self.recipes["features"]
            records, videos = text_only.stand_ins(chosen, recipe, with_cuts=training)
            kinds = {"features": videos}
        else:
            kinds = {name: self.video_set(name, records, data) for name in self.recipes}
        return CaptionDataset(
            list(records), kinds, self.vocabulary, self.labels, self.config, training=training
        )

    def finish(
        self,
        weights: Params,
        training: CaptionDataset,
        val: CaptionDataset,
        predict: Callable[[Params, CaptionDataset], list[Prediction]],
    ) -> Params:
        """Adds the detector that is learned from the training boundaries."""
        if self.config.data.text_only:
            logger.info("Val is read from its own captions, so it scores far higher than video.")
            return weights
        if not (detector := fit_detector(training.labelled_videos(), self.config.seed)):
            return weights
        videos = val.labelled_videos()
        found = ([*find_boundaries(each.rows, each.step, detector.boundaries)] for each in videos)
        tolerance = round(float(np.median([each.tick for each in videos])), 2)
        score = boundary_f1(found, (each.times for each in videos), tolerance)
        logger.info("Val's boundaries are found with an F1 of %.1f within %g s.", score, tolerance)
        return weights | {DETECTOR: detector.as_weights()}

    def serving(
        self, params: Params, rows: int | None
    ) -> tuple[Callable[[Arrays], Arrays], Arrays]:
        if rows:
            raise InputError("--rows is for grounding, but this run captions.")
        task, window = self.task, self.config.window

        def caption(inputs: Arrays) -> Arrays:
            frames = {
                kind: Frames(
                    inputs[kind] if recipe.network else recipe.prepare_joined(inputs[kind]),
                    inputs[f"{kind}_times"],
                    inputs[f"{kind}_mask"],
                )
                for kind, recipe in self.recipes.items()
            }
            windows = jax.tree.map(
                lambda x: x[None], Windows(frames, inputs["label"], inputs["fields"])
            )
            decoded = task.predict([task], [params], Example(windows, None))
            return {name: value[0] for name, value in decoded._asdict().items()}

        example: Arrays = {
            "label": label_ids([None], self.labels, self.vocabulary)[0],
            "fields": np.zeros(3 if window.kind == "shared" else 1, np.int32),
        }
        for kind, recipe in self.recipes.items():
            if recipe.network:
                row = recipe.backbone().blank_input()[0]
            else:
                row = np.zeros(recipe.row_size, np.float32)
                row = row.reshape(recipe.regions, -1) if recipe.regions else row
            example[kind] = np.stack([row] * window.frames)
            example[f"{kind}_times"] = np.zeros(window.frames, np.float32)
            example[f"{kind}_mask"] = np.zeros(window.frames, bool)
        return caption, example
