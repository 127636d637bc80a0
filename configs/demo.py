"""HLGT on the generated demo world. It needs no data and no download.

python train.py --config=configs/demo.py
python train.py --config=configs/demo.py:paper
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    config.data.demo_videos = 600
    config.data.normalize = False
    config.model.width = 64
    # Its features are free of noise, so they need no regularisation.
    config.model.centre = False
    config.model.evidence_weight = 1.0
    config.train.weight_decay = 0.05
    config.model.dropout = config.model.feature_dropout = config.model.word_dropout = 0.0
    if variant == "paper":
        config.train.epochs = 6
        config.train.learning_rate = 1e-3
    else:
        config.model.chapter = 48  # the clips' length, so that attention never spans more
        config.train.epochs = 3
        config.train.learning_rate = 3e-3
    return config
