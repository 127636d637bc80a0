"""Whisper with random weights, in the files and under the names that transformers uses."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from whenwhat_core.io.files import write_json


class Size(NamedTuple):
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    bands: int = 80
    frames: int = 1500
    max_tokens: int = 448
    words: int = 50_257  # the tokens that are text
    languages: int = 99


SIZES = {
    "tiny": Size(384, 6, 4, 4),
    "base": Size(512, 8, 6, 6),
    "small": Size(768, 12, 12, 12),
    "medium": Size(1024, 16, 24, 24),
    "large-v3": Size(1280, 20, 32, 32, bands=128, languages=100),
    "large-v3-turbo": Size(1280, 20, 32, 4, bands=128, languages=100),
}


def _shapes(size: Size, vocabulary_size: int) -> dict[str, tuple[int, ...]]:
    width = size.width
    layers = {
        "encoder.conv1": (width, size.bands, 3),
        "encoder.conv2": (width, width, 3),
        "encoder.layer_norm": (width,),
        "decoder.layer_norm": (width,),
    }
    for part, count in (("encoder", size.encoder_layers), ("decoder", size.decoder_layers)):
        block = {"fc1": (4 * width, width), "fc2": (width, 4 * width), "final_layer_norm": (width,)}
        for name in ["self_attn"] if part == "encoder" else ["self_attn", "encoder_attn"]:
            block |= {f"{name}.{each}_proj": (width, width) for each in ("q", "k", "v", "out")}
            block[f"{name}_layer_norm"] = (width,)
        layers |= {f"{part}.layers.{n}.{k}": v for n in range(count) for k, v in block.items()}
    return {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items() if "k_proj" not in name},
        "encoder.embed_positions.weight": (size.frames, width),
        "decoder.embed_positions.weight": (size.max_tokens, width),
        "decoder.embed_tokens.weight": (vocabulary_size, width),
    }


def write_whisper(folder: Path, size: Size, deviation: float = 0.02) -> str:
    """All but the tokenizer. Returns the folder's name, as a model's."""
    tasks = size.words + 2 + size.languages
    heads = {f"{part}_attention_heads": size.heads for part in ("encoder", "decoder")}
    write_json(folder / "config.json", {"model_type": "whisper", **heads})
    special = {
        "eos_token_id": size.words,
        "decoder_start_token_id": size.words + 1,
        "lang_to_id": {f"<|{n}|>": size.words + 2 + n for n in range(size.languages)},
        "task_to_id": {"translate": tasks, "transcribe": tasks + 1},
        "no_timestamps_token_id": tasks + 5,
    }
    write_json(folder / "generation_config.json", special)
    rng = np.random.default_rng(0)
    weights = {
        f"model.{name}": deviation * rng.standard_normal(shape, np.float32)
        + name.endswith("norm.weight")
        for name, shape in _shapes(size, tasks + 7 + size.frames).items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return str(folder)
