"""What a model package hands to the training loop.

An *example* is a pytree of arrays with fixed shapes, and a *batch* is examples stacked along a
first axis. A batch is padded with examples of zeros, which must add nothing to a loss.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array

Params = Any
Scores = dict[str, float]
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

    def __len__(self) -> int: ...

    def arrange(self, rng: np.random.Generator | None) -> np.ndarray:
        """One row of integers per example, for one epoch; in a fixed order without `rng`."""

    def load(self, rows: np.ndarray) -> Any:
        """The batch for those rows. A row of -1 is padding."""


class Batches(Protocol):
    def example(self) -> Any:
        """An example with the shapes of all others."""

    def batches(self, start: int, stop: int) -> Iterable[Any]:
        """The batches of those steps, on the devices."""


class Task(Protocol):
    # The scores that are shown each epoch. Their mean on val picks the best checkpoint.
    headline: ClassVar[tuple[str, ...]]

    def init(self, key: Array, example: Any, pretrained: dict[str, Params]) -> Params:
        """Groups of weights by name, which include the `pretrained` ones."""

    def loss(self, params: Params, example: Any, key: Array) -> Loss: ...

    @classmethod
    def predict(cls, tasks: Sequence[Any], weights: Sequence[Params], batch: Any) -> Any:
        """Arrays with a row for each example, from one model or from several as an ensemble."""
