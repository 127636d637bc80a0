"""Published weights: reading safetensors lazily, renaming them, and fitting them to a module."""

import dataclasses
import functools
import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from whenwhat_core.backbones.hub import FAST
from whenwhat_core.cpu.int8 import with_int8_kernels
from whenwhat_core.cpu.layers import fast_layers
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.errors import InputError
from whenwhat_core.nn.precision import compute_dtype, in_true_float32
from whenwhat_core.training.task import Params


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A weight whose values stay on disk until they are needed."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def read(self) -> np.ndarray:
        return self.load().astype(np.float32, copy=False)


Weights = dict[str, Tensor]


def open_safetensors(path: Path) -> Weights:
    try:
        file = safetensors.safe_open(path, "numpy")
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return {
        key: Tensor(tuple(file.get_slice(key).get_shape()), functools.partial(file.get_tensor, key))
        for key in file.keys()  # noqa: SIM118 (it is not a dict)
    }


def count(weights: Weights, prefix: str) -> int:
    """How many numbered children a module has: 2 for "layers.0.x" and "layers.1.x"."""
    return len({key[len(prefix) :].split(".")[0] for key in weights if key.startswith(prefix)})


def under(weights: Weights, prefix: str) -> Weights:
    """The weights whose names start with the prefix, named without it."""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def renamed(weights: Weights, rules: Sequence[tuple[str, str]]) -> Weights:
    """Applies each regular-expression substitution, in order, to each name."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights


def attention_names(theirs: str, ours: str) -> list[tuple[str, str]]:
    """Renaming rules from an attention module of transformers to our `Attention`.

    The keys' bias is left unused: it cancels in the softmax.
    """
    names = {"q": "query", "k": "key", "v": "value", "out": "out"}
    return [(rf"\.{theirs}\.{a}_proj\.", f".{ours}.{b}.") for a, b in names.items()]


def fit_weights(module: nn.Module, weights: Weights, *inputs: Any) -> Params:
    """The module's parameters from PyTorch's, whose names are its paths joined with dots.

    Only the weights that the module has are read.
    """

    def take(path: Any, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        *modules, leaf = (entry.key for entry in path[1:])
        key = ".".join([*modules, "weight" if leaf in ("kernel", "scale", "embedding") else leaf])
        value = weights[key].read()
        if leaf == "kernel":  # [out, in, *space] -> [*space, in, out]
            value = np.moveaxis(value, (0, 1), (-1, -2))
            if len(wanted.shape) == 2:  # a convolution that we apply as a matrix product
                value = value.reshape(-1, value.shape[-1])
        if value.shape != wanted.shape:
            raise ValueError(f"{key} has the shape {value.shape}, not {wanted.shape}")
        return np.ascontiguousarray(value)

    return jax.tree.map_with_path(take, jax.eval_shape(module.init, jax.random.key(0), *inputs))


def at_precision(
    name: str, module: nn.Module, params: Params, *, int8: bool = False
) -> tuple[Callable[..., Any], Params]:
    """The module's `apply` and weights: in true float32, unless it is a fast variant.

    That has bfloat16 products where the hardware has. On other x86 CPUs, its blocks have `int8`
    ones if that is allowed.
    """
    if name.endswith(FAST) and compute_dtype("fast") == jnp.bfloat16:
        halved = jax.tree.map_with_path(_halve_kernel, params)
        return module.clone(dtype=jnp.bfloat16).apply, halved
    if name.endswith(FAST) and int8 and on_cpu() and platform.machine() in ("x86_64", "AMD64"):
        own: Any = params["params"]
        blocks = with_int8_kernels({k: v for k, v in own.items() if k.startswith("layers.")})

        def apply(*arguments: Any) -> Any:
            with fast_layers():
                return module.apply(*arguments)

        return apply, {"params": own | blocks}
    return in_true_float32(module.apply), params


def _halve_kernel(path: Any, weight: np.ndarray) -> np.ndarray:
    return weight.astype(jnp.bfloat16) if path[-1].key == "kernel" else weight
