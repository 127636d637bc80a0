from .heads import HEADS
from .heads.base import Head, Ranking
from .inputs import Pack, Sentences, Videos
from .losses import loss
from .model import HLGT, Output, rank
from .model_config import LossConfig, ModelConfig

__all__ = [
    "HEADS",
    "HLGT",
    "Head",
    "LossConfig",
    "ModelConfig",
    "Output",
    "Pack",
    "Ranking",
    "Sentences",
    "Videos",
    "loss",
    "rank",
]
