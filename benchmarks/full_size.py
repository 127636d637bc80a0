"""Each shipped config on generated annotations as large as its data set, for the batches' shapes.

Grounding's features are blank and take no memory, so these are for compiling and not for training.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import whenwhat
from benchmarks import generated
from benchmarks.models import prepared
from hlgt_jax.config import Config
from hlgt_jax.training.experiment import TEXT, GroundingExperiment
from hlgt_jax.training.words import TokenFeatures
from input_pipeline.annotations.sentences import Sentence
from input_pipeline.config import DataConfig
from input_pipeline.experiment import Dataset, Experiment
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import ArrayStore
from input_pipeline.features.video_set import VideoSet
from input_pipeline.text.vocabulary import RESERVED, Vocabulary
from whenwhat.checking import resolve
from whenwhat.settings import split_variant

# The kind of set, and its videos in train and in val.
GROUNDING = {
    "activitynet": ("activitynet", 10_009, 4_917),
    "charades_sta": ("charades_sta", 4_800, 530),
    "tacos": ("tacos", 75, 27),
    "qvhighlights": ("qvhighlights", 7_218, 1_550),
    "custom": ("charades_sta", 900, 100),
}
CLIP_WIDTH = 512  # QVHighlights' last stream, which shares the sentences' space


def _blank(lengths: Sequence[int], source_rows: Sequence[int], width: int) -> ArrayStore:
    return ArrayStore(np.broadcast_to(np.float16(0), (sum(lengths), width)), lengths, source_rows)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BlankFeatures(GroundingExperiment):
    kind: generated.GroundingSet

    def video_set(
        self, name: str, records: Sequence[Sentence], data: DataConfig, max_rows: int | None = None
    ) -> VideoSet:
        durations, recipe = {s.video: s.duration for s in records}, self.recipes[name]
        rows = [self.kind.rows_in(durations[video] or 0) for video in sorted(durations)]
        lengths = [min(count, max_rows or count) for count in rows]
        return VideoSet(durations, _blank(lengths, rows, recipe.row_size), recipe)

    def _token_features(self, sentences: list[Sentence]) -> TokenFeatures:
        lengths = [len(s.text.split()) + 3 for s in sentences]  # two marks, and the embedding
        store = _blank(lengths, lengths, CLIP_WIDTH)
        texts = [sentence.text for sentence in sentences]
        return TokenFeatures(
            texts, store, self.recipes[TEXT], self.recipes["features"], self.config
        )


def _grounding(name: str, folder: Path) -> tuple[Experiment, dict[str, Dataset]]:
    set_name, train, val = GROUNDING[split_variant(name)[0]]
    kind, config = generated.SETS[set_name], resolve(whenwhat.load_config(name))[1]
    assert isinstance(config, Config)
    generated.grounding_annotations(folder, kind, train=train, val=val)
    if config.data.text_features:
        streams = Stream("motion", kind.width - CLIP_WIDTH), Stream("clip", CLIP_WIDTH)
        text = Recipe((Stream("text", CLIP_WIDTH),), 0, True, paired_stream=1)
        recipes = {"features": Recipe(streams, kind.step, True), TEXT: text}
        config = config.resolved({"model.queries": "matching", "model.evidence_weight": 1.0})
        if config.model.queries != "matching":
            recipes[TEXT] = dataclasses.replace(text, paired_stream=None)
        vocabulary = Vocabulary(RESERVED)
    else:
        recipes = {"features": Recipe((Stream("features", kind.width),), kind.step, True)}
        words = {f"w{word}" for word in range(generated.WORDS)}
        vectors = config.data.word_vectors and generated.word_vectors(folder)
        vocabulary = Vocabulary.build(words, words, vectors)
    experiment = _BlankFeatures(config, recipes, vocabulary, kind=kind)
    return experiment, {
        split: experiment.dataset(
            experiment.read(folder / f"{split}.jsonl", config.data),
            config.data,
            training=split == "train",
        )
        for split in ("train", "val")
    }


def full_size(name: str, folder: Path) -> tuple[Experiment, dict[str, Dataset]]:
    folder.mkdir(parents=True, exist_ok=True)
    settings = whenwhat.load_config(name)
    if settings.data.demo_videos:
        return prepared(name, {}, folder)[:2]
    if settings.task == "grounding":
        return _grounding(name, folder)
    own = not settings.data.train  # a config for one's own data names no files
    data = generated.captioning(folder, train=2_000 if own else 26_626, val=300 if own else 6_751)
    wanted = ("train", "val", "test", *(["features"] if own else []))
    return prepared(
        name, {k: v for k, v in data.items() if settings.data[k] or k in wanted}, folder
    )[:2]
