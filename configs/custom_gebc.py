"""The captioner on your own data: a sheet of video, time, subject, before and after.

python train.py --config=configs/custom_gebc.py --config.data.train=changes.csv \\
    --config.data.features=videos

The model, the schedule and val suit the amount of data.
"""

from ml_collections import ConfigDict

from gebc_jax.config import custom_config


def get_config(variant: str = "") -> ConfigDict:
    return custom_config(variant)
