from .decoding import Decoded, Member, beam_search, decode
from .inputs import Captions, Frames, Windows
from .losses import loss
from .model import DualStreamTransformer
from .model_config import LossConfig, ModelConfig

__all__ = [
    "Captions",
    "Decoded",
    "DualStreamTransformer",
    "Frames",
    "LossConfig",
    "Member",
    "ModelConfig",
    "Windows",
    "beam_search",
    "decode",
    "loss",
]
