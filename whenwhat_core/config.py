"""The settings of the training loop, and the checking and conversion of any settings."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from whenwhat_core.errors import InputError

Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Precision = Literal["auto", "float32", "bfloat16"]

# These update each weight from its own gradient alone, so their state can be sharded.
ELEMENTWISE_OPTIMIZERS = ("adamw", "adam", "nadamw", "lion", "rmsprop", "sgd")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """`config.train`."""

    # None in a config chooses from the data: more where an epoch is only a few steps.
    epochs: Size = 20
    # Stops at this step; None never does. The learning rate still follows `epochs`.
    max_steps: Size | None = None
    # Sentences in a step, over all devices.
    batch_size: Size = 32
    # Multiplies `batch_size`, and adapts the learning rates, weight decay and average to that.
    # None in a config chooses 1, or enough to fill accelerators that the batch would leave idle.
    batch_scale: Size = 1
    # Computes a step in this many parts, one after another: less memory, the same result.
    accumulation: Size = 1
    # The name of an optimiser in Optax; or, in a config file, any Optax optimiser or a function
    # from the learning rate's schedule to one.
    optimizer: Any = "adamw"
    # The peak rate. It rises over the `warmup` share of the steps, then falls linearly to 0.
    learning_rate: Positive = 1e-3
    backbone_learning_rate: Weight = 1e-5  # the same, for backbones that are fine-tuned
    warmup: Fraction = 0.05
    weight_decay: Weight = 0.05  # of matrices, by a named optimiser that has weight decay
    clip_norm: Positive = 1.0  # the gradient's largest global norm
    # Decay of the running average of the weights, which is what is scored and kept.
    ema: Fraction = 0.99
    # Stops after this many epochs without a better val score; None never does.
    patience: Size | None = None
    # Steps between checkpoints to resume from.
    checkpoint_every: Size = 500
    parallelism: Literal["shard_map", "pmap"] = "shard_map"
    # Gives each device only a shard of the optimiser's state: less memory, the same result.
    shard_optimizer: bool = False
    # An axis is padded to at most this many lengths. Each wastes less, and compiles on its own.
    # On an accelerator, all axes together have at most three shapes.
    most_shapes: Size = 6
    # The most steps in one call to the devices. None chooses: several for a small model on an
    # accelerator, and otherwise one.
    steps_per_dispatch: Size | None = None
    # The grounder's training features stay on each device if they fit in this share of its
    # memory. A CPU counts as having 1 GB.
    resident_share: Fraction = 0.25
    # On a GPU, gives the same bits in every run, which exact resuming needs. Off, XLA chooses
    # kernels by timing them, and may add up in any order.
    deterministic: bool = True
    # Another run, whose weights training starts from.
    init_from: str = ""
    # "auto" computes in bfloat16 on an accelerator that has it, and otherwise in float32.
    precision: Precision = "auto"

    def scaled(self) -> "TrainConfig":
        """With `batch_scale` applied.

        Adam's rate goes with the root of the batch size. So does the weight decay, which keeps the
        decay over an epoch. The average keeps its horizon in epochs.
        """
        if (scale := self.batch_scale) == 1:
            return self
        return dataclasses.replace(
            self,
            batch_size=self.batch_size * scale,
            batch_scale=1,
            learning_rate=self.learning_rate * scale**0.5,
            backbone_learning_rate=self.backbone_learning_rate * scale**0.5,
            weight_decay=self.weight_decay * scale**0.5,
            ema=self.ema**scale,
        )

    def __post_init__(self) -> None:
        if self.shard_optimizer and self.parallelism == "pmap":
            raise ValueError("`shard_optimizer` needs `parallelism` to be shard_map")
        if self.shard_optimizer and self.optimizer not in ELEMENTWISE_OPTIMIZERS:
            raise ValueError(f"`shard_optimizer` needs one of {', '.join(ELEMENTWISE_OPTIMIZERS)}")


def freeze[T](values: dict[str, Any], form: type[T]) -> T:
    """Checks every setting against its annotation and returns the frozen dataclass."""
    try:
        return msgspec.convert(values, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad setting: {str(error).replace('`$', '`config')}") from None


def as_plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as JSON values. A function among them is recorded by its name only."""

    def name_of(function: object) -> str:
        return getattr(getattr(function, "func", function), "__name__", type(function).__name__)

    return msgspec.json.decode(msgspec.json.encode(values, enc_hook=name_of))


def with_settings[T](config: T, values: Mapping[str, object]) -> T:
    """A frozen config with other values for those dotted names, such as "train.epochs"."""
    groups: dict[str, dict[str, object]] = {}
    for name, value in values.items():
        group, setting = name.split(".")
        groups.setdefault(group, {})[setting] = value
    old: Any = config
    try:
        changed = {name: dataclasses.replace(getattr(old, name), **groups[name]) for name in groups}
        return dataclasses.replace(old, **changed)
    except ValueError as error:
        raise InputError(f"Bad setting: {error}") from None


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = list(value) if isinstance(value, tuple) else value
    return flat
