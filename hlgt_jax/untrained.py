"""A backbone's name in place of a run: HLGT with the matching head, and nothing learned."""

from pathlib import Path

import jax
import numpy as np

from hlgt_jax.calibration import uncalibrated
from hlgt_jax.config import Config, GroundingDataConfig
from hlgt_jax.experiment import TEXT, GroundingExperiment
from hlgt_jax.inputs import Pack, Sentences, Videos
from hlgt_jax.model_config import ModelConfig
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.text.encoders import encoder_recipe
from input_pipeline.text.vocabulary import RESERVED, Vocabulary
from whenwhat_core.backbones.hub import FAST, is_hub_name, weights_id
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.task import Params

# Whatever its size, the network's correction is zero, so it is as small as it can be.
_SMALLEST = ModelConfig(
    width=2, heads=1, centre=False, local_level=False, global_level=False, decoder_layers=0
)


def names_backbone(name: str | Path) -> bool:
    """Whether it is a model's folder or a hub name, rather than a run's folder."""
    if in_bucket(name) or RunFolder(name).manifest_file.exists():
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
    config = Config(data=GroundingDataConfig(), model=_SMALLEST)
    experiment = GroundingExperiment(config, recipes, Vocabulary(RESERVED))

    one = np.ones(1, np.int32)
    videos = Videos.pad([np.zeros((1, stream.width))], [1.0], 1)
    words, embeddings = np.zeros((1, 1, recipes[TEXT].row_size)), np.zeros((1, stream.width))
    example = Pack(videos, Sentences(words, one, 0 * one, embeddings), truth=np.zeros((1, 1, 2)))
    shapes = jax.eval_shape(experiment.task.init, jax.random.key(0), example, {})
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return experiment, zeros | uncalibrated() | experiment.detection()
