"""A captioner for real videos, trained on Kinetics-GEBC's captions with no videos at all.

python train.py --config=configs/kinetics_gebc_text.py --config.data.train=CAPTION_FILE

SigLIP's embeddings of the captions stand in for frames. The captions that result are rough: see
docs/captioning.md.
"""

from ml_collections import ConfigDict

from gebc_jax.config import custom_config


def get_config(variant: str = "") -> ConfigDict:
    config = custom_config(variant)
    config.data.train = "data/gebc/trainset_highest_f1.json"
    config.data.published = (
        "Captions: data/gebc in https://github.com/zjr2000/Context-GEBC (name any one of train's\n"
        "  three per-field files with --config.data.train)"
    )
    config.data.stand_ins = 1
    config.data.held_out = 0.02
    config.data.max_words = 16
    config.window.update(kind="shared", frames=10, frames_per_second=1.0)
    if not variant:
        config.model.feature_noise = 0.5
        config.decode.update(beam=4, no_repeat=2)
        config.train.batch_size = 192
        config.train.learning_rate = 4e-3
    return config
