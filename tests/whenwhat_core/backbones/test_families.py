import shutil

import jax
import ml_dtypes
import msgspec
import numpy as np
import pytest
import safetensors.numpy

from tests.support.tiny_backbones import PROCESSOR, shard, write_backbone, write_settings
from whenwhat_core.backbones.families import (
    Finetunable,
    has_image_tower,
    has_text_tower,
    load_backbone,
    weights_id,
)
from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.backbones.weights import Tensor
from whenwhat_core.errors import InputError


def test_shards_and_a_nested_processor_config_load_like_the_plain_files(tmp_path):
    backbone, params = load_backbone(write_backbone(tmp_path, "siglip"))
    shard(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    write_settings(tmp_path, {"processor_config.json": {"image_processor": PROCESSOR}})
    again, loaded = load_backbone(str(tmp_path))
    assert again == backbone
    jax.tree.map(np.testing.assert_array_equal, loaded, params)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match="has no model-00002-of-00002"):
        load_backbone(str(tmp_path))


def test_bfloat16_weights_load(tmp_path):
    name, file = write_backbone(tmp_path, "clip"), tmp_path / "model.safetensors"
    weights = safetensors.numpy.load_file(file)
    weights = {key: value.astype(ml_dtypes.bfloat16) for key, value in weights.items()}
    safetensors.numpy.save_file(weights, file)
    loaded = load_backbone(name)[1]["params"]["class_embedding"]
    assert loaded.dtype == np.float32
    assert loaded.tolist() == weights["vision_model.embeddings.class_embedding"].tolist()


@pytest.mark.parametrize(
    ("kind", "towers"),
    [("siglip", (True, True)), ("clip", (True, True)), ("bert", (False, True))]
    + [(kind, (True, False)) for kind in ("resnet", "detr", "siglip_vision_model")],
)
def test_the_config_alone_tells_which_towers_there_are(tmp_path, kind, towers):
    write_settings(tmp_path, {"config.json": {"model_type": kind}})
    assert (has_image_tower(str(tmp_path)), has_text_tower(str(tmp_path))) == towers


@pytest.mark.parametrize("load", [load_backbone, TextEncoder, has_text_tower])
def test_an_unknown_kind_is_refused_though_its_weights_are_named_like_clips(tmp_path, load):
    write_backbone(tmp_path, "clip")
    write_settings(tmp_path, {"config.json": {"model_type": "owlvit"}})
    with pytest.raises(InputError, match=r"a model of type owlvit\. The backbones are: SigLIP"):
        load(str(tmp_path))


def test_a_missing_tower_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="encodes only text"):
        load_backbone(name := write_backbone(tmp_path, "bert"))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match="cannot be read as a tokenizer"):
        TextEncoder(name).embed(["red"])
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        TextEncoder(name)
    write_settings(tmp_path, {"config.json": {"model_type": "resnet"}})
    with pytest.raises(InputError, match="has no text tower"):
        TextEncoder(name)


def test_only_the_tower_that_is_used_is_read(tmp_path, monkeypatch):
    name, read = write_backbone(tmp_path, "clip"), []
    monkeypatch.setattr(Tensor, "read", lambda self: read.append(self.load.args[0]) or self.load())
    load_backbone(name)
    assert {key.split(".")[0] for key in read} == {"vision_model", "visual_projection"}
    read.clear()
    encoder = TextEncoder(name)
    assert read == ["logit_scale"]
    encoder.embed(["red"])
    assert {key.split(".")[0] for key in read[1:]} == {"text_model", "text_projection"}


def test_the_id_follows_every_file_that_matters_and_nothing_else(tmp_path):
    def ids(folder):
        return weights_id(str(folder)), weights_id(str(folder), text=True)

    write_backbone(folder := tmp_path / "model", "siglip")
    shard(folder)
    first = ids(folder)
    write_settings(folder, {"special_tokens_map.json": {}, "README.md": ""})
    assert ids(shutil.copytree(folder, tmp_path / "moved")) == first
    changes = {
        "config.json": [True, True],
        "model-00002-of-00002.safetensors": [True, True],
        "preprocessor_config.json": [True, False],
        "tokenizer.json": [False, True],
        "tokenizer_config.json": [False, True],
    }
    for file, expected in changes.items():
        before, content = ids(folder), (folder / file).read_bytes()
        changed = content + b" " if file.endswith("json") else content[:-4] + bytes(4)
        (folder / file).write_bytes(changed)
        assert [old != new for old, new in zip(before, ids(folder), strict=True)] == expected


def test_a_fine_tuned_clip_as_version_0_1_described_it_is_the_same_network(tmp_path):
    pictures = {"short_side": 16, "long_side": None, "crop": 16, "filter": "bilinear"}
    released = {
        "type": "ClipImage",
        "pictures": pictures | {"offset_to_even": False, "mean": (0.5,) * 3, "std": (0.5,) * 3},
        "tower": {"width": 8, "heads": 2, "hidden": 8, "layers": 1, "activation": "quick_gelu"},
        "patch": 8,
        "projection": 6,
    }
    backbone = load_backbone(write_backbone(tmp_path, "clip"))[0]
    assert msgspec.convert(released, Finetunable) == backbone
