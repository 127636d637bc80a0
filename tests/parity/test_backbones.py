"""Each backbone against its PyTorch original, from the frame to the feature.

ResNet-50, DETR and SigLIP have their real weights, downloaded from the hub. The others have random
weights.
"""

import json
import os

import jax
import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from torchvision.models.video.swin_transformer import SwinTransformer3d

from tests.parity.originals import assert_close, converted, scrambled
from whenwhat_core.backbones.families import load_backbone

torch.set_grad_enabled(False)


def picture(height, width, seed=0):
    """Blobs with noise on them, so that both the crop and the filter matter."""
    rng = np.random.default_rng(seed)
    blobs = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    return np.asarray(blobs) + rng.integers(0, 50, (height, width, 3), np.uint8)


def assert_equals_original(name, frames, expected):
    backbone, params = load_backbone(str(name))
    with jax.default_matmul_precision("float32"):
        ours = jax.jit(backbone.module().apply)(params, backbone.prepare(frames)[None])[0]
    assert_close(ours, np.asarray(expected).reshape(ours.shape))


@pytest.mark.parametrize("size", [(270, 480), (333, 190)])
def test_resnet_50(size):
    name, frame = "microsoft/resnet-50", picture(*size)
    inputs = transformers.ConvNextImageProcessorPil.from_pretrained(name)(
        frame, return_tensors="pt"
    )
    assert_equals_original(
        name, [frame], transformers.ResNetModel.from_pretrained(name)(**inputs).pooler_output
    )


def test_resnet_152(tmp_path):
    config = transformers.ResNetConfig(depths=[3, 8, 36, 3])
    model, frame = scrambled(transformers.ResNetForImageClassification(config)), picture(240, 320)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained("microsoft/resnet-50")
    for name, weight in model.named_parameters():  # keeps fifty blocks from overflowing
        weight *= 0.1 if name.endswith("layer.2.normalization.weight") else 1
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert_equals_original(
        tmp_path, [frame], model.resnet(**processor(frame, return_tensors="pt")).pooler_output
    )


def test_torchvision_resnet(tmp_path):
    model, frame = scrambled(torchvision.models.resnet18()), picture(270, 481)
    folder, model.fc = converted(model, tmp_path), torch.nn.Identity()
    pixels = torchvision.models.ResNet18_Weights.DEFAULT.transforms()(Image.fromarray(frame))
    assert_equals_original(folder, [frame], model(pixels[None]))


def test_clip_vit_b_32_from_a_pytorch_file(tmp_path, cli):
    config = transformers.CLIPConfig(text_config={"num_hidden_layers": 1})  # the default is B/32
    model, frame = scrambled(transformers.CLIPModel(config)), picture(270, 480)
    config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    processor = transformers.CLIPImageProcessorPil()
    old_form = processor.to_dict() | {"size": 224, "crop_size": 224}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(old_form))
    assert "whenwhat convert" in cli(
        "extract", __file__, "--backbone", tmp_path, "--out", tmp_path / "x", fails=True
    )
    cli("convert", tmp_path, tmp_path / "model")
    pooled = model.vision_model(**processor(frame, return_tensors="pt")).pooler_output
    assert_equals_original(tmp_path / "model", [frame], model.visual_projection(pooled))


def test_siglip():
    name, frame = "google/siglip-base-patch16-224", picture(270, 480)
    inputs = transformers.SiglipImageProcessorPil.from_pretrained(name)(frame, return_tensors="pt")
    model = transformers.SiglipVisionModel.from_pretrained(name)
    assert_equals_original(name, [frame], model(**inputs).pooler_output)


def test_siglip_2_of_another_size_in_shards_with_a_nested_processor_config(tiny_siglip_2):
    assert (tiny_siglip_2 / "model.safetensors.index.json").exists()
    assert not (tiny_siglip_2 / "preprocessor_config.json").exists()
    processor = transformers.SiglipImageProcessorPil.from_pretrained(tiny_siglip_2)
    model, frame = transformers.SiglipModel.from_pretrained(tiny_siglip_2), picture(90, 50)
    expected = model.vision_model(**processor(frame, return_tensors="pt")).pooler_output
    assert_equals_original(tiny_siglip_2, [frame], expected)


def swin_feature(model, frames, **sizes):
    transform = torchvision.models.video.Swin3D_T_Weights.DEFAULT.transforms(**sizes)
    clip = transform(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2))
    return model.norm(model.features(model.patch_embed(clip[None]))).amax((2, 3)).mean(1)


def test_video_swin_t(tmp_path):
    model, frames = (
        scrambled(torchvision.models.video.swin3d_t()),
        [picture(270, 480, s) for s in range(8)],
    )
    assert_equals_original(converted(model, tmp_path), frames, swin_feature(model, frames))


def test_video_swin_with_padded_windows_that_shift_in_time(tiny_swin):
    model = SwinTransformer3d([2, 4, 4], 8, [2], [2], [2, 3, 3]).eval()
    model.load_state_dict(torch.load(tiny_swin.parent / "weights.pth"))
    frames = [picture(32, 32, seed) for seed in range(8)]
    expected = swin_feature(model, frames, resize_size=(16,), crop_size=(16, 16))
    assert_equals_original(tiny_swin, frames, expected)


def test_detr_regions():
    name, frame = "facebook/detr-resnet-50", picture(130, 480)
    model, maps = transformers.DetrForObjectDetection.from_pretrained(name).eval(), []
    model.model.input_projection.register_forward_pre_hook(
        lambda _, x: maps.append(x[0][0].double())
    )
    output = model(
        **transformers.DetrImageProcessorPil.from_pretrained(name)(frame, return_tensors="pt")
    )
    surest = output.logits[0].softmax(-1)[:, :-1].amax(-1).topk(10).indices

    def shares(centre, size, cells):
        low, high = (centre - size / 2) * cells, (centre + size / 2) * cells
        lengths = torch.tensor([max(0, min(high, n + 1) - max(low, n)) for n in range(cells)])
        return lengths.double() / lengths.sum()

    _, height, width = maps[0].shape
    boxes = output.pred_boxes[0, surest].tolist()
    regions = [maps[0] @ shares(x, w, width) @ shares(y, h, height) for x, y, w, h in boxes]
    assert_equals_original(name, [frame], torch.stack(regions))


def test_convert_runs_no_code_from_the_file(tmp_path, cli):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "bad.pth")
    assert "only named weights" in cli(
        "convert", tmp_path / "bad.pth", tmp_path / "out", fails=True
    )
    assert not (tmp_path / "ran").exists()


def test_convert_refuses_a_pytorch_whose_weights_only_load_is_unsafe(tmp_path, cli, monkeypatch):
    torch.save({"weight": torch.ones(1)}, tmp_path / "good.pth")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
    assert "2.10 or later" in cli("convert", tmp_path / "good.pth", tmp_path / "out", fails=True)
