"""What a model package hands to the training loop.

An *example* is a pytree of arrays with fixed shapes, and a *batch* is examples stacked along a
first axis. A batch is padded with examples of zeros, which must add nothing to a loss.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar

import chex
import numpy as np
from jax import Array

Params = dict[str, chex.ArrayTree]  # Flax variables: a pytree of arrays for each collection
# The collection of weights that learns at `train.backbone_learning_rate`.
BACKBONES = "backbones"
# The collections that the optimiser updates. Any others keep their first values.
TRAINED = ("params", BACKBONES)

Example = TypeVar("Example")  # the type of an example, and of a batch
Example_co = TypeVar("Example_co", covariant=True)
Example_contra = TypeVar("Example_contra", contravariant=True)
Output_co = TypeVar("Output_co", covariant=True)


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


class Examples(Protocol[Example_co]):
    """One split, ready to batch. An example is named by its *indices*, an array of integers."""

    # How many of the things that `train.batch_size` counts fit in one example.
    capacity: int

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        """The indices of one epoch's examples, in groups that share a shape.

        The groups' sizes are the same for any `rng`. Without one, the order is fixed.
        """

    def load(self, indices: np.ndarray, share: slice) -> Example_co:
        """That share of the batch for those examples, which are of one group. -1 is padding."""

    def names(self, indices: np.ndarray) -> list[str]:
        """What those examples are called in the annotations."""


class Batches(Protocol[Example_co]):
    def batches(self, steps: Sequence[int]) -> Iterable[Example_co]:
        """The batches of those steps, on the devices."""

    def names(self, step: int, chosen: np.ndarray) -> list[str]:
        """Of the examples that a mask [B] chooses from a step's batch."""


class Task(Protocol[Example_contra, Output_co]):
    # The scores that are shown each epoch. Their mean on val picks the best checkpoint.
    headline: ClassVar[tuple[str, ...]]
    # The settings, besides the batch's, that a step's memory grows with.
    memory_settings: ClassVar[tuple[str, ...]]

    def init(self, key: Array, example: Example_contra, pretrained: Params) -> Params:
        """All the variables, which include the `pretrained` collections."""

    def loss(self, params: Params, example: Example_contra, key: Array) -> Loss: ...

    @classmethod
    def predict(
        cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example_contra
    ) -> Output_co:
        """Arrays with an entry for each example, from one model or from an ensemble."""
