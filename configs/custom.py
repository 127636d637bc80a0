"""Your own data, sized for a few thousand sentences on a CPU.

python train.py --config=configs/custom.py --config.data.train=train.jsonl \\
    --config.data.features=features --config.data.word_vectors=glove.6B.300d.txt
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    config.model.width = 64
    config.model.max_rows = 32
    return config
