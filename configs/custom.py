"""Your own data, sized for a few thousand sentences on a CPU.

python train.py --config=configs/custom.py --config.data.train=train.jsonl \\
    --config.data.features=features --config.data.word_vectors=glove.6B.300d.txt

For far more data, copy this file and call `default_config(variant, sentences=HOW_MANY)`.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    return default_config(variant)
