"""Random keys for dropout and initialisation, whose bits are an integer hash of their position.

A hash is a few operations that fuse into whatever reads it, where JAX's default generator takes
twenty rounds. docs/speed.md has what that saves. The hash gives the same bits on every device,
and the models accept any kind of key.
"""

import math
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_GOLDEN = np.uint32(0x9E3779B9)  # 2^32 over the golden ratio


@jax.jit
def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser: each bit of the input flips half of the output's."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    places = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    bits = _mix((places * _GOLDEN + key[0]) ^ key[1])
    if width < 64:
        return bits.astype(f"uint{width}")
    # A float is made from the leading bits, so float64 draws are the float32 ones, refined.
    return bits.astype(np.uint64) << 32 | _mix(bits + _GOLDEN).astype(np.uint64)


def _fold_in(key: Array, data: Any) -> Array:
    return _mix(key * _GOLDEN + data.astype(np.uint32))


def _seed(seed: Array) -> Array:
    return _fold_in(jnp.array([1, 2], np.uint32), seed)


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return _bits(_mix(key), 32, (*shape, 2))


_HASH = jax.extend.random.define_prng_impl(
    key_shape=(2,), seed=_seed, split=_split, random_bits=_bits, fold_in=_fold_in, name="hash"
)


def random_key(seed: ArrayLike) -> Array:
    return jax.random.key(seed, impl=_HASH)
