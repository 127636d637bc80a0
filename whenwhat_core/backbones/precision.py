"""Running a backbone at the precision that its name asks for."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from whenwhat_core.backbones.hub import FAST
from whenwhat_core.nn.precision import compute_dtype, in_true_float32
from whenwhat_core.training.task import Params


def at_precision(name: str, module: nn.Module, params: Params) -> tuple[Callable[..., Any], Params]:
    """The module's `apply` and weights: in true float32, unless a fast variant has bfloat16."""
    if name.endswith(FAST) and compute_dtype("fast") == jnp.bfloat16:
        halved = jax.tree.map_with_path(_halve_kernel, params)
        return module.clone(dtype=jnp.bfloat16).apply, halved
    return in_true_float32(module.apply), params


def _halve_kernel(path: Any, weight: np.ndarray) -> np.ndarray:
    return weight.astype(jnp.bfloat16) if path[-1].key == "kernel" else weight
