"""Your own data, from five sentences to about ten thousand. What is trained suits the amount.

python train.py --config=configs/custom.py --config.data.train=sentences.csv \\
    --config.data.features=videos

For far more data, copy this file and call `default_config(variant, sentences=HOW_MANY)`.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    if not variant:
        config.train.epochs = None
        config.data.held_out = None
    return config
