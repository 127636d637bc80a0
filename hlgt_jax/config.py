"""HLGT's settings and their defaults. A config file states only what differs from these."""

import dataclasses
from typing import Any, ClassVar, Literal

from ml_collections import ConfigDict

from hlgt_jax.heads import head_for
from hlgt_jax.model_config import LossConfig, ModelConfig
from input_pipeline.config import DataConfig, ExperimentConfig, variant_of
from whenwhat_core.config import Size, TrainConfig

# The defaults were chosen by cross-validation on about this many training sentences.
TUNED_FOR = 2500


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundingDataConfig(DataConfig):
    """`config.data`."""

    required: ClassVar[tuple[str, ...]] = ("train", "features")

    # A feature for each token, in place of `word_vectors`: a backbone with a text tower,
    # by hub name or folder, or a folder of qid<qid>.npz files.
    text_features: str = ""
    # Adds the relevance of each two-second clip to predictions, as QVHighlights asks.
    highlights: bool = False

    def __post_init__(self) -> None:
        if self.text_features and self.word_vectors:
            raise ValueError("`text_features` replaces `word_vectors`, which must then be empty")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackConfig:
    """`config.pack`: a pack is a few videos with their sentences, and stays on one device."""

    sentences: Size = 16
    # In training, the most sentences that share one encoding of a video.
    per_video: Size = 8
    # Bounds memory. Long videos get fewer sentences, so that sentences x rows stays under this,
    # and a video of over half as many rows is trained on in crops.
    rows: Size = 16_384


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ExperimentConfig):
    automatic: ClassVar[tuple[str, ...]] = (
        *ExperimentConfig.automatic,
        "model.queries",
        "model.evidence_weight",
    )
    shared_in_ensemble: ClassVar[tuple[str, ...]] = (
        "model.max_rows",
        "model.chapter",
        "model.queries",
        "model.shortest_anchor",
        "model.anchor_lengths",
        "data.max_words",
    )

    task: Literal["grounding"] = "grounding"
    data: GroundingDataConfig = dataclasses.field(default_factory=GroundingDataConfig)
    pack: PackConfig = dataclasses.field(default_factory=PackConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    train: TrainConfig = dataclasses.field(
        default_factory=lambda: TrainConfig(epochs=12, learning_rate=2e-3, weight_decay=1.0)
    )

    def __post_init__(self) -> None:
        head_for(self.model)


# Section IV-B. The paper does not give the feed-forward width, dropout, queries or patience.
PAPER = Config(
    pack=PackConfig(sentences=8, per_video=4),
    model=ModelConfig(
        width=1024,
        heads=8,
        dropout=0.1,
        feature_dropout=0.0,
        word_dropout=0.0,
        branch_scale=1.0,
        max_rows=256,
        chapter=256,
        blend=0.0,
        skip=False,
        clip_length=16,
        clip_stride=8,
        phrase_stride=2,
        queries="anchored",
    ),
    loss=LossConfig(cycle_weight=1.0, boundary_weight=0.2),
    train=TrainConfig(
        epochs=80,
        batch_size=16,
        learning_rate=3e-4,
        warmup=0.0,
        weight_decay=0.0,
        ema=0.0,
        patience=10,
    ),
)


def scaled_to(sentences: int) -> Config:
    """The defaults for that much training data. More data gets a wider model and less noise."""
    base, more = Config(), max(sentences / TUNED_FOR, 1)
    less = round(more**-0.25, 2)
    noise = ("dropout", "feature_dropout", "word_dropout", "blend")
    changes: dict[str, Any] = {name: round(getattr(base.model, name) * less, 2) for name in noise}
    model = dataclasses.replace(base.model, width=base.model.width * round(more**0.5), **changes)
    train = dataclasses.replace(
        base.train,
        learning_rate=round(base.train.learning_rate * less, 5),
        weight_decay=round(base.train.weight_decay / more**0.5, 2),
    )
    unresolved = ("model.queries", "model.evidence_weight", "train.batch_scale")
    return dataclasses.replace(base, model=model, train=train, unresolved=unresolved)


def default_config(variant: str = "", *, sentences: int = TUNED_FOR) -> ConfigDict:
    """The defaults for that many training sentences or, for the variant "paper", the paper's."""
    return variant_of(variant, scaled_to(sentences), PAPER)
