"""QVHighlights: 150-second clips, several true windows a sentence, and rated highlights.

python train.py --config=configs/qvhighlights.py

The test server has closed, and its authors have published the test labels, which this scores.
"""

from ml_collections import ConfigDict

from hlgt_jax.config import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config(variant, sentences=7_218)
    folder = "data/qvhighlights"
    config.data.train = f"{folder}/highlight_train_release.jsonl"
    config.data.val = f"{folder}/highlight_val_release.jsonl"
    config.data.test = f"{folder}/highlight_test_with_gt.jsonl"
    config.data.features = f"{folder}/slowfast_features,{folder}/clip_features"
    config.data.text_features = f"{folder}/clip_text_features"
    config.data.step = 2.0
    config.data.highlights = True
    config.data.published = (
        "Annotations: data/ in https://github.com/jayleicn/moment_detr\n"
        "Features: moment_detr_features.tar.gz, linked from README.md there"
    )
    return config
