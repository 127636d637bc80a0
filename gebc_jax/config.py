"""The captioner's settings and their defaults. A config file states only what differs."""

import dataclasses
from typing import ClassVar, Literal

from ml_collections import ConfigDict

from gebc_jax.model_config import LossConfig, ModelConfig
from input_pipeline.config import DataConfig, ExperimentConfig, FeatureKind, Paths, variant_of
from whenwhat_core.config import Count, Positive, Size, TrainConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class CaptionDataConfig(DataConfig):
    """`config.data`. `features` is the appearance. A kind with no path is left out (Table 1)."""

    required: ClassVar[tuple[str, ...]] = ("train",)
    demo_annotations: ClassVar[str] = "{}_boundaries.json"

    motion: Paths = ""
    motion_step: Positive | None = None
    motion_backbone: str = ""
    # Keyframes by regions by width, best region first. A region of zeros is no region.
    regions: Paths = ""
    regions_step: Positive | None = None
    regions_backbone: str = ""
    regions_per_frame: Size = 10
    # Trains `backbone` (CLIP) and `motion_backbone` (Video Swin) with the model, as the paper does.
    # `features` and `motion` must then be folders of videos.
    finetune: bool = False
    # The most words in a caption, and so the most steps of decoding. None in a config chooses
    # the length of the longest training caption.
    max_words: Size = 22
    # With no `features`, trains on this many boundaries of each video from their captions alone:
    # their embeddings by `backbone` (SigLIP by default) stand in for the frames.
    stand_ins: Count = 0

    @property
    def text_only(self) -> bool:
        return bool(self.stand_ins and not (self.features or self.demo_videos))

    def __post_init__(self) -> None:
        if self.finetune and not (self.backbone or self.motion_backbone):
            raise ValueError("`finetune` needs a `backbone` or a `motion_backbone`")
        if self.text_only and (self.motion or self.regions or self.finetune):
            raise ValueError("`stand_ins` cannot go with `motion`, `regions` or `finetune`")

    def feature_kinds(self) -> dict[str, FeatureKind]:
        def kind(step: float | None, backbone: str) -> FeatureKind:
            finetune = self.finetune and bool(backbone)
            return FeatureKind(step or 0.0, backbone=backbone, finetune=finetune)

        kinds = {
            "features": kind(self.step, self.backbone),
            "motion": kind(self.motion_step, self.motion_backbone),
            "regions": FeatureKind(
                self.regions_step or 0.0, self.regions_per_frame, self.regions_backbone
            ),
        }
        if self.text_only:
            return {"features": kinds["features"]}
        # The demo world supplies the appearance, and clips for any kind that has a backbone.
        return {
            name: kind
            for name, kind in kinds.items()
            if getattr(self, name) or (self.demo_videos and (name == "features" or kind.backbone))
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class WindowConfig:
    """`config.window`: the frames that the model sees."""

    # "shared": the frames around the boundary, with their signed time from it, for all three
    # fields. "per_field": previous to next boundary for the subject, and a half for each status.
    kind: Literal["shared", "per_field"] = "shared"
    frames_per_second: Positive = 2.0
    # The most frames in a window; those nearest to the boundary are kept.
    frames: Size = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodeConfig:
    """`config.decode`. These values are the paper's; `DEFAULT` has the default's."""

    # Captions kept at each step; 1 is greedy.
    beam: Size = 1
    # Takes the beam's caption with the best expected CIDEr, and not the likeliest. Before and
    # after then differ, unless they are often the same in training.
    consensus: bool = False
    # No caption has the same run of this many words twice; None allows any.
    no_repeat: Size | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ExperimentConfig):
    automatic: ClassVar[tuple[str, ...]] = (
        *ExperimentConfig.automatic,
        "model.width",
        "model.layers",
        "loss.ridge",
        "data.max_words",
    )
    shared_in_ensemble: ClassVar[tuple[str, ...]] = ("window", "data.max_words", "data.text_only")

    task: Literal["captioning"] = "captioning"
    data: CaptionDataConfig = dataclasses.field(default_factory=CaptionDataConfig)
    window: WindowConfig = dataclasses.field(default_factory=WindowConfig)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    decode: DecodeConfig = dataclasses.field(default_factory=DecodeConfig)
    train: TrainConfig = dataclasses.field(
        default_factory=lambda: TrainConfig(
            epochs=10, batch_size=96, learning_rate=3e-4, warmup=0.1, weight_decay=0.01
        )
    )

    def __post_init__(self) -> None:
        if self.window.kind != "shared" and (self.model.pooled or self.data.text_only):
            raise ValueError("`model.pooled` and `data.stand_ins` need `window.kind` to be shared")


DEFAULT = Config(
    decode=DecodeConfig(beam=4, consensus=True, no_repeat=3),
    unresolved=("loss.ridge", "train.batch_scale"),
)

# For up to some thousands of boundaries. Every automatic setting is chosen from the data.
CUSTOM = dataclasses.replace(
    DEFAULT,
    data=CaptionDataConfig(held_out=None),
    window=WindowConfig(frames=64),
    model=ModelConfig(heads=4, dropout=0.0, pooled=True, feature_noise=2.5),
    loss=LossConfig(label_smoothing=0.0),
    decode=dataclasses.replace(DEFAULT.decode, beam=8),
    train=TrainConfig(batch_size=96, learning_rate=6e-3, weight_decay=0.1),
    unresolved=Config.automatic,
)

# Section 3.1.
PAPER = Config(
    window=WindowConfig(kind="per_field", frames=20),
    model=ModelConfig(width=768, heads=12, label_dropout=0.0),
    loss=LossConfig(label_smoothing=0.0),
    train=TrainConfig(
        epochs=10,
        batch_size=100,
        learning_rate=1e-4,
        warmup=0.0,
        weight_decay=0.0,
        ema=0.0,
    ),
)


def default_config(variant: str = "") -> ConfigDict:
    """The defaults or, for the variant "paper", the paper's sizes, losses and schedule."""
    return variant_of(variant, DEFAULT, PAPER)


def custom_config(variant: str = "") -> ConfigDict:
    """The same, but the defaults are those for little data, and size themselves to it."""
    return variant_of(variant, CUSTOM, PAPER)
