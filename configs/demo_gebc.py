"""The Dual-Stream Transformer on the generated demo world. It needs no data and no download.

python train.py --config=configs/demo_gebc.py
"""

from ml_collections import ConfigDict

from gebc_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    config.data.demo_videos = 600
    config.data.normalize = False
    config.data.max_words = 4
    config.window.frames = 6
    config.model.width = 64
    config.model.heads = 4
    config.model.layers = 2
    config.model.dropout = 0.0
    config.train.epochs = 6
    config.train.learning_rate = 3e-3
    if not variant:
        config.model.label_dropout = 0.8  # users ask about a video without giving a type of change
    return config
