"""Your own data, sized for a few thousand sentences on a CPU.

python train.py --config=configs/custom.py --config.data.train=train.jsonl \\
    --config.data.features=features --config.data.word_vectors=glove.6B.300d.txt
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    # A few thousand sentences are soon learned by heart: keep the model small and noisy.
    config.model.width = 32
    config.model.dropout = config.model.word_dropout = 0.3
    config.model.feature_dropout = 0.75
    config.model.evidence_weight = 0.5
    config.train.epochs = 12
    config.train.learning_rate = 2e-3
    config.train.weight_decay = 1.0
    return config
