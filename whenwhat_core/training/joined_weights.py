"""Keeping small weights end to end on an accelerator, so that one kernel updates them all.

XLA gives each array its own kernels for the gradient's norm, the optimiser and the average. In a
small model those are a third of a step. Only the devices see this form: the model and the
checkpoints have named weights, and an optimiser that might need them is never given it.
"""

import dataclasses
from typing import Any, Generic

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from whenwhat_core.training.task import TRAINED, Example, Loss, Params, State, Task

JOINED_BELOW = 2**19  # numbers in a weight

Name = tuple[str, ...]


class JoinedWeights:
    """Each collection's small matrices become one matrix, and its small vectors one vector.

    So weight decay, which goes by the number of axes, reaches the same numbers.
    """

    def __init__(self, params: Params) -> None:
        self._groups: dict[Name, dict[Name, tuple[int, ...]]] = {}
        for name, weight in traverse_util.flatten_dict(params).items():
            if name[0] in TRAINED and weight.size < JOINED_BELOW:
                group = (name[0], "joined matrices" if weight.ndim > 1 else "joined vectors")
                self._groups.setdefault(group, {})[name] = weight.shape

    def join(self, params: Params) -> Params:
        """In host memory."""
        flat = traverse_util.flatten_dict(params)
        for group, shapes in self._groups.items():
            joined = np.concatenate([np.ravel(flat.pop(name)) for name in shapes])
            flat[group] = joined[None] if group[1] == "joined matrices" else joined
        return traverse_util.unflatten_dict(flat)

    def split(self, params: Params) -> Params:
        flat = traverse_util.flatten_dict(params)
        for group, shapes in self._groups.items():
            joined = flat.pop(group).ravel()
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
            parts = (np if isinstance(joined, np.ndarray) else jnp).split(joined, ends[:-1])
            flat |= {n: part.reshape(shapes[n]) for n, part in zip(shapes, parts, strict=True)}
        return traverse_util.unflatten_dict(flat)

    def join_state(self, state: State) -> State:
        return _on_weights(self.join, state)

    def split_state(self, state: State) -> State:
        return _on_weights(self.split, jax.device_get(state))


def _on_weights(function: Any, state: State) -> State:
    """Applies it to the weights, their average and the optimiser's moments."""
    structure: Any = jax.tree.structure(state.params)

    def like_weights(tree: Any) -> bool:
        return bool(structure == jax.tree.structure(tree))

    return jax.tree.map(
        lambda tree: function(tree) if like_weights(tree) else tree, state, is_leaf=like_weights
    )


@dataclasses.dataclass(frozen=True)
class JoinedLoss(Generic[Example]):
    """A task's loss as a function of joined weights."""

    task: Task[Example, Any]
    weights: JoinedWeights

    def loss(self, params: Params, example: Example, key: Array) -> Loss:
        return self.task.loss(self.weights.split(params), example, key)
