"""Small models with random weights, saved by the publishers' own code in their own formats."""

import json
import string

import pytest
import transformers
from torchvision.models.video.swin_transformer import SwinTransformer3d

from tests.parity.originals import converted, scrambled


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    tokens = [
        *string.ascii_lowercase,
        *(f"{c}</w>" for c in string.ascii_lowercase),
        "re",
        "red</w>",
    ]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.CLIPTokenizer(
        vocab=vocabulary, merges=[("r", "e"), ("re", "d</w>")]
    ).save_pretrained(folder)
    tower = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
    }
    text = {
        "vocab_size": len(tokens),
        "bos_token_id": len(tokens) - 2,
        "eos_token_id": len(tokens) - 1,
    }
    config = transformers.CLIPConfig(
        text_config=tower | text,
        vision_config=tower | {"image_size": 16, "patch_size": 8},
        projection_dim=12,
    )
    scrambled(transformers.CLIPModel(config)).save_pretrained(folder)
    transformers.CLIPImageProcessorPil(size=16, crop_size=16).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_siglip_2(tmp_path_factory):
    """Like the 384-pixel models with patches of 14, its patches do not fill the picture."""
    folder = tmp_path_factory.mktemp("siglip2")
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "\u2581", "re", "red"]
    tokens += [*string.ascii_lowercase, *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = transformers.Siglip2Tokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=[("r", "e"), ("re", "d")],
        add_bos_token=False,
        add_eos_token=True,
        padding_side="right",
    )
    tower = {
        "hidden_size": 24,
        "intermediate_size": 43,
        "num_attention_heads": 3,
        "num_hidden_layers": 2,
    }
    config = transformers.SiglipConfig(
        text_config=tower | {"vocab_size": len(tokens), "hidden_size": 18, "projection_size": 24},
        vision_config=tower | {"image_size": 48, "patch_size": 14},
    )
    scrambled(transformers.SiglipModel(config)).save_pretrained(folder, max_shard_size="60KB")
    pictures = transformers.SiglipImageProcessorPil(size={"height": 48, "width": 48}, resample=2)
    transformers.SiglipProcessor(pictures, tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_swin(tmp_path_factory):
    model = scrambled(SwinTransformer3d([2, 4, 4], 8, [2], [2], [2, 3, 3]))
    folder = converted(model, tmp_path_factory.mktemp("swin"))
    (folder / "config.json").write_text(
        json.dumps({"window_size": [2, 3, 3], "resize_size": 16, "crop_size": 16})
    )
    return folder
