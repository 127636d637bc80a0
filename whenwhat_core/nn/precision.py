"""Choosing the type that matrix products are computed in, by what the hardware has."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from whenwhat_core.config import Precision

_CPU_INFO = Path("/proc/cpuinfo")


def compute_dtype(precision: Precision | Literal["fast"]) -> DTypeLike:
    """The type for `train.precision`, or for a backbone's "fast" variant.

    precision   TPU or recent GPU   older GPU   CPU
    float32     float32             float32     float32
    auto        bfloat16            float32     float32
    fast        bfloat16            float32     bfloat16 if it has such instructions
    bfloat16    bfloat16            float32     bfloat16, emulated if need be
    """
    device = jax.devices()[0]
    if precision == "float32":
        use_bfloat16 = False
    elif device.platform == "cpu":
        use_bfloat16 = precision == "bfloat16" or (precision == "fast" and _cpu_has_bfloat16())
    else:
        # XLA refuses bfloat16 products on NVIDIA's GPUs before compute capability 8.0 (Ampere).
        use_bfloat16 = not re.fullmatch(r"[0-7]\.\d", getattr(device, "compute_capability", ""))
    return jnp.dtype("bfloat16" if use_bfloat16 else "float32")


def _cpu_has_bfloat16() -> bool:
    """Linux lists avx512_bf16, amx_bf16 or bf16. Other systems are taken to have none."""
    return _CPU_INFO.exists() and bool(re.search(r"[ _]bf16\b", _CPU_INFO.read_text()))


def in_true_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps a GPU from multiplying float32 arrays in TF32, and a TPU from doing so in bfloat16.

    Products of bfloat16 arrays are not affected.
    """
    return jax.default_matmul_precision("float32")(function)
