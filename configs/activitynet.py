"""ActivityNet Captions: YouTube videos of about two minutes. val is val_1, and test is val_2.

python train.py --config=configs/activitynet.py
python train.py --config=configs/activitynet.py:paper

The paper reports R1@0.5 55.68 with ResNet-152 features. That has not been reproduced here.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant, sentences=37_421)
    config.data.train = "data/activitynet/train.json"
    config.data.val = "data/activitynet/val.json"
    config.data.test = "data/activitynet/test.json"
    config.data.features = "data/activitynet/sub_activitynet_v1-3.c3d.hdf5"
    config.data.word_vectors = "data/glove.6B.300d.txt"
    config.data.published = (
        "Annotations: 2D-TAN/data/ActivityNet in https://github.com/microsoft/VideoX\n"
        "C3D features: linked from 2D-TAN/README.md there\n"
        "GloVe: https://nlp.stanford.edu/projects/glove"
    )
    if not variant:
        config.model.evidence_weight = 0.74
    return config
