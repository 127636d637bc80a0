"""HLGT's settings and their defaults. A config file states only what differs from these."""

import dataclasses
from typing import Any, Literal

from ml_collections import ConfigDict

from input_pipeline.config import DataConfig
from whenwhat_core.config import Count, Fraction, Size, TrainConfig, Weight, variant_of

# The defaults were chosen by cross-validation on about this many training sentences.
TUNED_FOR = 2500


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundingDataConfig(DataConfig):
    """`config.data`."""

    # A feature for each token, in place of `word_vectors`: a CLIP model by hub name or folder, or
    # a folder of qid<qid>.npz files.
    text_features: str = ""
    # Adds the relevance of each two-second clip to predictions, as QVHighlights asks.
    highlights: bool = False

    def __post_init__(self) -> None:
        if self.text_features and self.word_vectors:
            raise ValueError("`text_features` replaces `word_vectors`, which must then be empty")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """`config.model`. The tables are the paper's ablations."""

    width: Size = 32
    heads: Size = 4
    # Width inside a feed-forward network, as a multiple of `width`.
    expansion: Size = 2
    dropout: Fraction = 0.3
    # Dropout on the features and on the word vectors.
    feature_dropout: Fraction = 0.75
    word_dropout: Fraction = 0.3
    # Initial size of each residual branch. When it is small, the model starts out shallow.
    branch_scale: Weight = 0.1
    # Adds an encoder's output, at a learned scale that starts small, to its input.
    skip: bool = True
    # A video with more rows is averaged down to this many; 0 keeps every row.
    max_rows: Count = 0
    # Attention reaches over chapters of this many rows, so the cost is linear in a video's length.
    chapter: Size = 128
    # Subtracts the video's mean row, and tells each row how much it differs from its neighbours.
    centre: bool = True
    # With `centre`, training adds this much of another video's rows, or takes it away.
    blend: Weight = 0.7
    # Rows in a clip and words in a phrase, and the distance from one's start to the next.
    clip_length: Size = 8
    clip_stride: Size = 8
    phrase_length: Size = 4
    phrase_stride: Size = 4
    # Table IV: the clip and phrase level, and the level of the whole video and sentence.
    local_level: bool = True
    global_level: bool = True
    # Table VI.
    temporal_layers: Count = 1
    global_local_layers: Count = 1
    decoder_layers: Count = 1
    # Table VII. "dense": a query for each row, scaled by the sentence. "learned": `slots` fixed
    # queries, as in the paper. "none": the video's clips stand in for the queries.
    queries: Literal["dense", "learned", "none"] = "dense"
    slots: Size = 10
    # Table VIII: whether the local and the global level share these weights.
    share_temporal: bool = True
    share_fusion: bool = True
    # What the decoder attends to. "pooled" is only the vectors of Eqs. 12 and 13.
    memory: Literal["tokens", "pooled"] = "tokens"
    # With dense queries: how far a prediction trusts the video over the sentence's prior.
    # Calibration may raise it up to twofold. 0 makes the spans video-blind.
    evidence_weight: Weight = 0.5

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError("`width` must be even and a multiple of `heads`")
        if self.clip_length % self.clip_stride or self.phrase_length % self.phrase_stride:
            raise ValueError("a clip's or phrase's length must be a multiple of its stride")
        if self.queries != "dense" and not 0 < self.max_rows <= self.chapter:
            raise ValueError("without dense queries, `max_rows` must be from 1 to `chapter`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """`config.loss`."""

    # Table IX: Eq. 21 ("exp_cos") and its three rivals. Table IV's models i to iv have "none".
    cycle: Literal["exp_cos", "cos", "l1", "l2", "none"] = "exp_cos"
    cycle_weight: Weight = 0.02
    # Table IV. Off, the boundaries are trained by their L1 distance alone.
    boundary: bool = True
    # Eq. 22's lambda_l1 and lambda_IoU, and Eq. 23's lambda_f.
    l1_weight: Weight = 0.8
    iou_weight: Weight = 0.5
    boundary_weight: Weight = 1.0
    # With dense queries: the target over spans is softmax(sharpness x generalised IoU).
    sharpness: Weight = 12.0
    relevance_weight: Weight = 1.0
    # With dense queries: telling a sentence's own video from the others in its pack.
    presence_weight: Weight = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackConfig:
    """`config.pack`: the unit of a batch, which stays on one device."""

    sentences: Size = 16
    # In training, the most sentences that share one encoding of a video.
    per_video: Size = 8
    # Long videos get fewer sentences, so that sentences x rows stays under this. It bounds memory.
    rows: Size = 16_384


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: Literal["grounding"] = "grounding"
    seed: Count = 0
    data: GroundingDataConfig = dataclasses.field(default_factory=GroundingDataConfig)
    pack: PackConfig = dataclasses.field(default_factory=PackConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    train: TrainConfig = dataclasses.field(
        default_factory=lambda: TrainConfig(epochs=12, learning_rate=2e-3, weight_decay=1.0)
    )


# Section IV-B. The paper does not give the feed-forward width, dropout, slots or patience.
PAPER = Config(
    pack=PackConfig(sentences=8, per_video=4),
    model=ModelConfig(
        width=1024,
        heads=8,
        expansion=4,
        dropout=0.1,
        feature_dropout=0.0,
        word_dropout=0.0,
        branch_scale=1.0,
        max_rows=256,
        chapter=256,
        centre=False,
        blend=0.0,
        skip=False,
        clip_length=16,
        clip_stride=8,
        phrase_stride=2,
        queries="learned",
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
    """The defaults for that much training data. More of it bears a wider model with less noise."""
    base, more = Config(), max(sentences / TUNED_FOR, 1)
    less = round(more**-0.25, 2)
    noise = ("dropout", "feature_dropout", "word_dropout", "blend")
    changes: dict[str, Any] = {name: round(getattr(base.model, name) * less, 2) for name in noise}
    model = dataclasses.replace(
        base.model,
        width=base.model.width * round(more**0.5),
        evidence_weight=round(1 - (1 - base.model.evidence_weight) * less, 2),
        **changes,
    )
    train = dataclasses.replace(
        base.train,
        learning_rate=round(base.train.learning_rate * less, 5),
        weight_decay=round(base.train.weight_decay / more**0.5, 2),
    )
    return dataclasses.replace(base, model=model, train=train)


def default_config(variant: str = "", *, sentences: int = TUNED_FOR) -> ConfigDict:
    """The defaults for that many training sentences or, for the variant "paper", the paper's."""
    return variant_of(variant, scaled_to(sentences), PAPER)
