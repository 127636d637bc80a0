"""Charades-STA: half-minute indoor videos. It has no val split, so training videos are held out.

python train.py --config=configs/charades_sta.py
python train.py --config=configs/charades_sta.py:paper

The paper reports R1@0.5 65.31 with ResNet-152 features. That has not been reproduced here.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant, sentences=12_408)
    # Durations are read from the Charades_v1_*.csv files beside these.
    config.data.train = "data/charades_sta/charades_sta_train.txt"
    config.data.test = "data/charades_sta/charades_sta_test.txt"
    config.data.features = "data/charades_sta/vgg_rgb_features.hdf5"
    config.data.word_vectors = "data/glove.6B.300d.txt"
    config.data.published = (
        "Annotations and Charades_v1_*.csv: 2D-TAN/data/Charades-STA in "
        "https://github.com/microsoft/VideoX\n"
        "VGG features: linked from 2D-TAN/README.md there\n"
        "GloVe: https://nlp.stanford.edu/projects/glove"
    )
    if not variant:
        config.model.evidence_weight = 0.67
    return config
