"""What a model package hands to the training loop.

An *example* is a pytree of arrays with fixed shapes, and a *batch* is examples stacked along a
first axis. A batch is padded with examples of zeros, which must add nothing to a loss.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import chex
import jax
import numpy as np
from jax import Array

Params = dict[str, chex.ArrayTree]  # Flax variables: a pytree of arrays for each collection
# The collection of weights that learns at `train.backbone_learning_rate`.
BACKBONES = "backbones"
# The collections that the optimiser updates. Any others keep their first values.
TRAINED = ("params", BACKBONES)


class State(NamedTuple):
    """All that changes in training, and all that a checkpoint needs."""

    step: Array
    params: Params  # the collections that are `TRAINED`
    constants: Params  # the others
    average: Params | None  # the exponential moving average of `params`
    optimizer: chex.ArrayTree  # Optax's state
    skipped: Array  # steps so far that changed nothing, since they were not finite


class Loss(NamedTuple):
    """Sums and the count of the items summed, which add up exactly across examples and replicas."""

    sums: dict[str, Array]  # "loss" is minimised; the others are only logged
    items: Array


class Usage(NamedTuple):
    """How much of one padded axis of a batch is in use."""

    used: int  # places that are not padding, in all its examples together
    length: int  # the places that each example is padded to


class RowNumbers(NamedTuple):
    """Stands in a batch for features [..., F] that are on the devices already."""

    numbers: chex.Array  # [...] -1 is a row of zeros

    def look_up(self, rows: Array) -> Array:
        return rows.at[self.numbers].get(mode="fill", fill_value=0, wrap_negative_indices=False)


class Dispatch[Example](NamedTuple):
    """The batches of consecutive steps, which go to the devices in one call."""

    batches: Example  # [B, steps, ...]
    count: chex.Array  # [B] the number of real steps, repeated so that it splits as a batch does

    @staticmethod
    def of(batches: Sequence[Example], steps: int) -> "Dispatch[Example]":
        def stack(*each: np.ndarray) -> np.ndarray:
            if steps == 1:
                return each[0][:, None]
            stacked = np.zeros((len(each[0]), steps, *each[0].shape[1:]), each[0].dtype)
            np.stack(each, 1, out=stacked[:, : len(each)])
            return stacked

        size = len(jax.tree.leaves(batches[0])[0])
        return Dispatch(jax.tree.map(stack, *batches), np.full(size, len(batches), np.int32))


class Examples[Example](Protocol):
    """One split, ready to batch. An example is named by its *indices*, an array of integers."""

    # How many of the things that `train.batch_size` counts fit in one example.
    capacity: int

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        """The indices of one epoch's examples, in groups that share a shape.

        The groups' sizes are the same for any `rng`. Without one, the order is fixed.
        """

    def load(self, indices: np.ndarray, share: slice) -> Example:
        """That share of the batch for those examples, which are of one group. -1 is padding."""

    def usage(self, indices: np.ndarray) -> dict[str, Usage]:
        """Each padded axis of that batch, by name. Their lengths determine the batch's shape."""

    def names(self, indices: np.ndarray) -> list[str]:
        """What those examples are called in the annotations."""


class Batches[Example](Protocol):
    """The training batches, as a function of the step."""

    def dispatches(
        self, groups: Sequence[Sequence[int]], steps: int
    ) -> Iterable[Dispatch[Example]]:
        """The batches of each group of steps, padded to `steps` batches, on the devices."""

    def shape(self, step: int) -> tuple[int, ...]:
        """A key that is equal for two steps if their batches' arrays have the same shapes."""

    def samples(self, steps: Sequence[int] | None = None) -> dict[tuple[int, ...], Example]:
        """This host's share of one batch of each shape among those steps, or in the first epoch."""

    def by_row_number(self, most_bytes: float) -> tuple[Self, np.ndarray | None]:
        """Batches with `RowNumbers`, and the rows; or if those do not fit, itself and None."""

    def names(self, step: int, chosen: np.ndarray) -> list[str]:
        """The names of the examples that a mask [B] chooses from a step's batch."""


class Task[Example, Output](Protocol):
    # The scores that are shown each epoch. Their mean on val picks the best checkpoint.
    headline: ClassVar[tuple[str, ...]]
    # The settings, besides the batch's, that a step's memory grows with.
    memory_settings: ClassVar[tuple[str, ...]]

    def init(self, key: Array, example: Example, pretrained: Params) -> Params:
        """All the variables, which include the `pretrained` collections."""

    def loss(self, params: Params, example: Example, key: Array) -> Loss: ...

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example) -> Output:
        """Arrays with an entry for each example, from one model or from an ensemble."""
