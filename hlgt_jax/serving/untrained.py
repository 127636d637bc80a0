"""A backbone's name in place of a run: the formula grounds, and nothing is learned."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from hlgt_jax.config import Config
from hlgt_jax.heads.formula import VideoStructure, match_rows, propose, video_structure
from hlgt_jax.heads.matching import MatchProposals
from hlgt_jax.inputs import Sentences, Videos
from hlgt_jax.model_config import ModelConfig
from hlgt_jax.training.calibration import uncalibrated
from hlgt_jax.training.experiment import TEXT, GroundingExperiment
from hlgt_jax.training.pairing import match_scales
from hlgt_jax.training.task import GroundingTask
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.text.encoders import encoder_recipe
from input_pipeline.text.vocabulary import RESERVED, Vocabulary
from whenwhat_core.backbones.families import weights_id
from whenwhat_core.backbones.hub import FAST, is_hub_name
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import local_path
from whenwhat_core.nn.precision import compute_dtype
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.task import Params


class FormulaOutput(NamedTuple):
    proposals: MatchProposals


class Formula(nn.Module):
    """Takes HLGT's place, with the same three methods and no weights."""

    detection: tuple[float, float]
    dtype: DTypeLike

    def encode(self, videos: Videos) -> VideoStructure:
        mask = jnp.arange(videos.features.shape[1]) < videos.lengths[:, None]
        return video_structure(jnp.asarray(videos.features), mask, self.dtype)

    def ground(self, videos: VideoStructure, sentences: Sentences) -> FormulaOutput:
        own = jnp.asarray(sentences.video)
        match = match_rows(videos, jnp.asarray(sentences.embeddings), own, self.detection)
        proposals = propose(videos, match, own)
        return FormulaOutput(MatchProposals(proposals, proposals, match.cosines))

    def __call__(self, videos: Videos, sentences: Sentences) -> FormulaOutput:
        return self.ground(self.encode(videos), sentences)


@dataclasses.dataclass(frozen=True)
class _UntrainedTask(GroundingTask):
    detection: tuple[float, float]

    @property
    def model(self) -> Formula:
        return Formula(self.detection, compute_dtype(self.config.train.precision))


class _UntrainedExperiment(GroundingExperiment):
    @property
    def task(self) -> GroundingTask:
        detection = match_scales(self.recipes[TEXT]).detection
        return _UntrainedTask(self.config, len(self.vocabulary), detection)


def names_backbone(name: str | Path) -> bool:
    """Whether it is a model's folder or a hub name, rather than a run's folder."""
    if not local_path(name) or RunFolder(name).manifest_file.exists():
        return False
    is_default_folder = Path(name).parts[:1] == ("runs",)
    return Path(str(name).removesuffix(FAST), "config.json").exists() or (
        is_hub_name(str(name)) and not is_default_folder
    )


def untrained(name: str | Path) -> tuple[GroundingExperiment, Params]:
    try:
        encoder = text_encoder(str(name))
    except InputError as error:
        raise InputError(f"{name} is not a run, nor a backbone that can ground: {error}") from None
    stream = Stream("features", encoder.embedding_width, encoder.name, weights_id(encoder.name))
    recipes = {
        "features": Recipe((stream,), step=0.0, normalize=True, any_step=True),
        TEXT: encoder_recipe(encoder, paired_stream=0),
    }
    config = Config(model=ModelConfig(queries="matching", evidence_weight=1.0))
    return _UntrainedExperiment(config, recipes, Vocabulary(RESERVED)), uncalibrated()
