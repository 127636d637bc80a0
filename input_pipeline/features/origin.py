"""What made a folder of features: the backbone, its exact weights and the step."""

import dataclasses
import math
from pathlib import Path
from typing import Protocol

from whenwhat_core.backbones.hub import weights_id
from whenwhat_core.io.files import read_json

RECIPE_FILE = "recipe.json"


class HasBackbone(Protocol):
    @property
    def backbone(self) -> str: ...

    @property
    def weights(self) -> str: ...


def same_backbone(first: HasBackbone, second: HasBackbone) -> bool:
    """By their weights, wherever those are kept, or by name if either's weights are unknown."""
    if first.weights and second.weights:
        return first.weights == second.weights
    return first.backbone == second.backbone


@dataclasses.dataclass(frozen=True)
class Extraction:
    """The recipe file in a folder of features."""

    backbone: str
    step: float
    weights: str = ""  # the backbone's `weights_id`, if known

    @staticmethod
    def beside(folder: Path) -> "Extraction | None":
        path = folder / RECIPE_FILE
        return read_json(path, Extraction) if path.exists() else None

    def with_weights(self) -> "Extraction":
        """With the id of the weights that the backbone has now, unless it has an id already."""
        return dataclasses.replace(self, weights=self.weights or weights_id(self.backbone))

    def matches(self, other: "Extraction") -> bool:
        return same_backbone(self, other) and math.isclose(self.step, other.step)

    def __str__(self) -> str:
        weights = (
            f" (weights {self.weights[:8]})" if self.weights not in ("", self.backbone) else ""
        )
        return f"{self.backbone}{weights}, a row every {self.step:g} s"
