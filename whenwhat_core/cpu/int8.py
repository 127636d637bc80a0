"""Dense layers whose products are of 8-bit integers, which a CPU multiplies sooner than floats.

Each row of the input and each column of a kernel has its own scale. A transformer has a few
channels that are far larger than the rest, and would leave those few levels. So both are first
turned by a Hadamard matrix, which spreads such a channel over its neighbours and cancels in the
product (as in QuaRot, Ashkboos et al., 2024).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_SPREAD = 16  # channels that are mixed with each other


def _rounded(x: Array) -> tuple[Array, Array]:
    """[rows, channels] -> the turned rows in int8, and their scales [rows, 1]."""
    size = math.gcd(x.shape[1], _SPREAD)
    signs = (-1.0) ** np.bitwise_count(np.arange(size) & np.arange(size)[:, None])
    x = (x.reshape(-1, size) @ jnp.asarray(signs / size**0.5, x.dtype)).reshape(x.shape)
    scale = jnp.abs(x).max(1, keepdims=True).clip(1e-30) / 127
    return jax.lax.optimization_barrier((jnp.rint(x * (1 / scale)).astype(jnp.int8), scale))


@jax.jit
def _rounded_kernel(columns: Array) -> dict[str, Array]:
    kernel, scale = _rounded(columns)
    return {"kernel": kernel, "scale": scale.T}


def with_int8_kernels(params: dict[str, Any]) -> dict[str, Any]:
    """The weights, for `fast_layers` alone. Each dense layer's kernel becomes int8 [out, in]."""
    if "kernel" in params:
        return params | _rounded_kernel(params["kernel"].T)
    return {k: with_int8_kernels(v) if isinstance(v, dict) else v for k, v in params.items()}


@jax.jit
def int8_affine(x: Array, params: dict[str, Array]) -> Array:
    rows, scale = _rounded(x.reshape(-1, x.shape[-1]))
    product = jnp.einsum("ri,oi->ro", rows, params["kernel"], preferred_element_type=jnp.int32)
    return (product * scale * params["scale"] + params.get("bias", 0)).reshape(*x.shape[:-1], -1)
