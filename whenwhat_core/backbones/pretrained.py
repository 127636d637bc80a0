"""A model as its publisher ships it: finding the files, and fitting the weights to a module."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import safetensors
import safetensors.numpy

from whenwhat_core.backbones.hub import fetch
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json
from whenwhat_core.training.task import Params

WEIGHTS_FILE = "model.safetensors"
SETTINGS_FILES = ("config.json", "preprocessor_config.json", "tokenizer.json")
Weights = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class PretrainedFiles:
    folder: Path
    config: dict[str, Any]  # empty for torchvision's models, which have no such file
    preprocessor: dict[str, Any]
    weights: Weights

    @staticmethod
    def open(name: str) -> "PretrainedFiles":
        """From a folder or, by its name, from the Hugging Face hub."""
        folder = fetch(name, (WEIGHTS_FILE, *SETTINGS_FILES))
        if not (folder / WEIGHTS_FILE).is_file():
            raise InputError(
                f"{name} has no {WEIGHTS_FILE}. If it has PyTorch weights, run "
                f"`whenwhat convert {name} FOLDER` once, and then name FOLDER."
            )
        config, preprocessor = (
            read_json(folder / file, dict[str, Any]) if (folder / file).exists() else {}
            for file in SETTINGS_FILES[:2]
        )
        try:
            return PretrainedFiles(
                folder, config, preprocessor, safetensors.numpy.load_file(folder / WEIGHTS_FILE)
            )
        except safetensors.SafetensorError as error:
            raise InputError(f"{folder / WEIGHTS_FILE} is damaged: {error}") from None


def count(weights: Weights, prefix: str) -> int:
    """How many numbered children a module has: 2 for "layers.0.x" and "layers.1.x"."""
    return len({key[len(prefix) :].split(".")[0] for key in weights if key.startswith(prefix)})


def renamed(weights: Weights, rules: Sequence[tuple[str, str]]) -> Weights:
    """Applies each regular-expression substitution, in order, to each name."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights


def attention_names(theirs: str, ours: str) -> list[tuple[str, str]]:
    """Rules from an attention module of transformers to our `Attention`.

    The keys' bias finds no place there, and needs none, as it cancels in the softmax.
    """
    names = {"q": "query", "k": "key", "v": "value", "out": "out"}
    return [(rf"\.{theirs}\.{a}_proj\.", f".{ours}.{b}.") for a, b in names.items()]


def fit_weights(module: nn.Module, weights: Mapping[str, np.ndarray], *inputs: Any) -> Params:
    """The module's parameters from PyTorch's, whose names are its paths joined with dots."""

    def take(path: Any, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        *modules, leaf = (entry.key for entry in path[1:])
        key = ".".join([*modules, "weight" if leaf in ("kernel", "scale", "embedding") else leaf])
        value = weights[key]
        if leaf == "kernel":  # [out, in, *space] -> [*space, in, out]
            value = np.moveaxis(value, (0, 1), (-1, -2))
            if len(wanted.shape) == 2:  # a convolution that we apply as a product
                value = value.reshape(-1, value.shape[-1])
        if value.shape != wanted.shape:
            raise ValueError(f"{key} has the shape {value.shape}, not {wanted.shape}")
        return np.ascontiguousarray(value, np.float32)

    return jax.tree.map_with_path(take, jax.eval_shape(module.init, jax.random.key(0), *inputs))
