"""What a model package hands to the training loop.

An *example* is a pytree of arrays with fixed shapes, and a *batch* is examples stacked along a
first axis. A batch is padded with examples of zeros, which must add nothing to a loss.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array

from whenwhat_core.live import UNLIMITED, Room

Params = Any
# The group of weights that learns at `train.backbone_learning_rate`.
BACKBONES = "backbones"


class Loss(NamedTuple):
    """Sums and the count of the items summed, which add up exactly across examples and replicas."""

    sums: dict[str, Array]  # "loss" is minimised; the others are only logged
    items: Array


class Examples(Protocol):
    """One split, ready to batch."""

    # How many of the things that `train.batch_size` counts fit in one example.
    capacity: int
    # Whether the model gains by a `Room` for the words.
    skips_padding: bool

    def arrange(self, rng: np.random.Generator | None) -> list[np.ndarray]:
        """For one epoch, one row of integers per example, in groups that share a shape.

        The groups' sizes are the same for any `rng`. Without one, the order is fixed.
        """

    def words(self, rows: np.ndarray) -> np.ndarray:
        """How many each of those examples has."""

    def load(self, rows: np.ndarray, share: slice, room: Room = UNLIMITED) -> Any:
        """That share of the batch for those rows, which are of one group. -1 is padding."""

    def names(self, rows: np.ndarray) -> list[str]:
        """What those examples are called in the annotations."""


class Batches(Protocol):
    def batches(self, steps: Sequence[int]) -> Iterable[Any]:
        """The batches of those steps, on the devices."""

    def names(self, step: int, chosen: np.ndarray) -> list[str]:
        """Of the examples that a mask [B] chooses from a step's batch."""


class Task(Protocol):
    # The scores that are shown each epoch. Their mean on val picks the best checkpoint.
    headline: ClassVar[tuple[str, ...]]
    # The settings, besides the batch's, that a step's memory grows with.
    memory_settings: ClassVar[tuple[str, ...]]

    def init(self, key: Array, example: Any, pretrained: dict[str, Params]) -> Params:
        """Groups of weights by name, which include the `pretrained` ones."""

    def loss(self, params: Params, example: Any, key: Array) -> Loss: ...

    @classmethod
    def predict(cls, tasks: Sequence[Any], weights: Sequence[Params], batch: Any) -> Any:
        """Arrays with a row for each example, from one model or from several as an ensemble."""
