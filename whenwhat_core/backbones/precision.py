"""Running a backbone at the precision that its name stands for, whatever the device."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from whenwhat_core.backbones.hub import FAST
from whenwhat_core.training.task import Params


def at_precision(name: str, module: nn.Module, params: Params) -> tuple[Callable[..., Any], Params]:
    """The module's `apply` and weights: in bfloat16 for a fast variant, else in true float32."""
    if name.endswith(FAST):
        halved = jax.tree.map_with_path(_halve_kernel, params)
        return module.clone(dtype=jnp.bfloat16).apply, halved
    # By default a GPU multiplies float32 in TF32, and a TPU in bfloat16.
    return jax.default_matmul_precision("float32")(module.apply), params


def _halve_kernel(path: Any, weight: np.ndarray) -> np.ndarray:
    return weight.astype(jnp.bfloat16) if path[-1].key == "kernel" else weight
