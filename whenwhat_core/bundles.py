"""Keeping a model's many small weights in a few long vectors while it trains.

The optimiser takes half a dozen kernels for each array, and for a small model those are half of
a step's kernels and of its time to compile. Large weights stay apart, since joining copies.
"""

from typing import Any

import jax
import numpy as np

from whenwhat_core.training.task import Params

SMALL = 2**16
# A bundle's length is a multiple of this, so that it can be sliced among replicas.
_MULTIPLE = 1024


class Bundles:
    """Within each group of weights, the small matrices form one [1, N] and the vectors one [N]."""

    def __init__(self, params: Params) -> None:
        self._structure: Any
        leaves, self._structure = jax.tree.flatten_with_path(params)
        self._shapes = [leaf.shape for _, leaf in leaves]
        self._members: dict[tuple[str, str], list[int]] = {}
        for index, (path, leaf) in enumerate(leaves):
            name = "matrices" if leaf.ndim > 1 else "vectors"
            if leaf.size >= SMALL:
                name = jax.tree_util.keystr(path[1:], simple=True, separator=".") or "whole"
            self._members.setdefault((path[0].key, name), []).append(index)

    def join(self, params: Params, xp: Any = np) -> Params:
        leaves, bundled = self._structure.flatten_up_to(params), dict[str, dict[str, Any]]()
        for (group, name), members in self._members.items():
            array = leaves[members[0]]
            if array.size < SMALL:
                parts = [leaves[index].reshape(-1) for index in members]
                padding = np.zeros(-sum(map(len, parts)) % _MULTIPLE, array.dtype)
                array = xp.concatenate([*parts, padding]).reshape((1, -1) if array.ndim > 1 else -1)
            bundled.setdefault(group, {})[name] = array
        return bundled

    def split(self, bundled: Params) -> Params:
        leaves: list[Any] = [None] * len(self._shapes)
        for (group, name), members in self._members.items():
            flat, start = bundled[group][name].reshape(-1), 0
            for index in members:
                end = start + int(np.prod(self._shapes[index]))
                leaves[index], start = flat[start:end].reshape(self._shapes[index]), end
        return self._structure.unflatten(leaves)
