"""Kinetics-GEBC: what changed at each event boundary of ten-second videos.

python train.py --config=configs/kinetics_gebc.py
python train.py --config=configs/kinetics_gebc.py:paper

The paper reports a test CIDEr of 148.13 for three fine-tuned models together. That has not been
reproduced here.
"""

from ml_collections import ConfigDict

from gebc_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant)
    config.data.train = "data/gebc/trainset_highest_f1.json"
    config.data.val = "data/gebc/valset_highest_f1.json"
    config.data.test = "data/gebc/test_timestamp.json"
    config.data.features = "data/gebc/clip"
    config.data.motion = "data/gebc/video_swin"
    config.data.regions = "data/gebc/regions"
    config.data.word_vectors = "data/glove.6B.300d.txt"
    config.data.published = (
        "Annotations: data/gebc in https://github.com/zjr2000/Context-GEBC (for train, name any\n"
        "  one of its three per-field files)\n"
        "Features: computed from the Kinetics-400 videos. An empty path leaves a kind out.\n"
        "GloVe: https://nlp.stanford.edu/projects/glove"
    )
    return config
