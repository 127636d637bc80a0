"""TACoS: 127 long cooking videos, each with many sentences about short moments.

python train.py --config=configs/tacos.py
python train.py --config=configs/tacos.py:paper

The paper reports R1@0.3 49.33 with ResNet-152 features. That has not been reproduced here.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant, sentences=9_790)
    config.data.train = "data/tacos/train.json"
    config.data.val = "data/tacos/val.json"
    config.data.test = "data/tacos/test.json"
    config.data.features = "data/tacos/tall_c3d_features.hdf5"
    config.data.word_vectors = "data/glove.6B.300d.txt"
    config.data.published = (
        "Annotations: 2D-TAN/data/TACoS in https://github.com/microsoft/VideoX\n"
        "C3D features: linked from 2D-TAN/README.md there\n"
        "GloVe: https://nlp.stanford.edu/projects/glove"
    )
    if variant == "paper":
        config.train.learning_rate = 2e-4
    else:
        config.model.evidence_weight = 0.65
    return config
