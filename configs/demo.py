"""HLGT on the generated demo world. It needs no data and no download.

python train.py --config=configs/demo.py
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    config.data.demo_videos = 600
    config.data.normalize = False
    config.model.width = 64
    config.model.chapter = 48  # as long as its clips, so that longer videos hold nothing new
    # Its features are free of noise, so nothing needs holding back.
    config.model.centre = False
    config.model.evidence_weight = 1.0
    config.train.weight_decay = 0.05
    config.model.dropout = config.model.feature_dropout = config.model.word_dropout = 0.0
    config.train.epochs = 3
    config.train.learning_rate = 3e-3
    return config
