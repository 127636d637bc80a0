"""A backbone's name in place of a run: the formula grounds, and nothing is learned."""

from pathlib import Path

from hlgt_jax.config import Config
from hlgt_jax.model_config import ModelConfig
from hlgt_jax.training.calibration import uncalibrated
from hlgt_jax.training.experiment import TEXT, GroundingExperiment
from input_pipeline.features.recipe import Extraction, Recipe, Stream
from input_pipeline.text.encoders import encoder_recipe
from input_pipeline.text.vocabulary import RESERVED, Vocabulary
from whenwhat_core.backbones.hub import FAST, is_hub_name
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import local_path
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.task import Params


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
    made = Extraction(encoder.name, 0.0).with_weights()
    width = encoder.embedding_width + made.word_columns
    stream = Stream("features", width, encoder.name, made.weights, made.word_columns)
    recipes = {
        "features": Recipe((stream,), step=0.0, normalize=True, any_step=True),
        TEXT: encoder_recipe(encoder, paired_stream=0),
    }
    config = Config(model=ModelConfig(queries="formula", evidence_weight=1.0))
    experiment = GroundingExperiment(config, recipes, Vocabulary(RESERVED))
    return experiment, experiment.formula() | uncalibrated()
