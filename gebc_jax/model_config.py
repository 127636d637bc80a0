"""The settings of the model and of its loss."""

import dataclasses

from whenwhat_core.config import Count, Fraction, Size, Weight


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """`config.model`."""

    # For `width` and `layers`, None in a config chooses from the data.
    width: Size = 384
    heads: Size = 6
    layers: Count = 3
    # Width inside a feed-forward network, as a multiple of `width`.
    expansion: Size = 1
    dropout: Fraction = 0.1
    # Whether the boundary's type is an input, and how often training hides it, so that the model
    # also serves where there is none.
    label: bool = True
    label_dropout: Fraction = 0.2
    # Pools the appearance and the motion into a few spans of time, which also bias the words
    # directly. It learns far more from little data. It needs the shared window.
    # Training then wraps the model in `extensions.pooling.PooledTransformer`.
    pooled: bool = False
    # In training, the size of the noise on the features that attention reads, where theirs is 1.
    feature_noise: Weight = 0.0

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError("`width` must be even and a multiple of `heads`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """`config.loss`. The streams' weights are Eq. 7's, and also mix their next words."""

    local_weight: Weight = 0.5
    global_weight: Weight = 0.5
    label_smoothing: Fraction = 0.1
    # With `model.pooled`, each caption's penalty on the squared weights that read the spans.
    # None in a config chooses it from the data.
    ridge: Weight = 0.0

    def __post_init__(self) -> None:
        if not self.local_weight + self.global_weight:
            raise ValueError("one stream must have a weight")
