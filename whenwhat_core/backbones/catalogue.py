"""Loading a backbone by name, whichever kind its files turn out to hold."""

import contextlib
from collections.abc import Iterator

import numpy as np

from whenwhat_core.backbones.base import Backbone
from whenwhat_core.backbones.clip import ClipImage, ClipText
from whenwhat_core.backbones.detr import Detr
from whenwhat_core.backbones.pretrained import PretrainedFiles, Weights, fit_weights
from whenwhat_core.backbones.resnet import ResNet
from whenwhat_core.backbones.swin import VideoSwin
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import Params

Finetunable = ClipImage | VideoSwin


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not in the form in which it is published: {cause}.") from None


def _read(files: PretrainedFiles) -> tuple[Backbone, Weights]:
    kind = files.config.get("model_type")
    if kind == "resnet" or (kind is None and "layer1.0.conv1.weight" in files.weights):
        return ResNet.read(files)
    if kind in ("clip", "clip_vision_model"):
        return ClipImage.read(files)
    if kind == "detr":
        return Detr.read(files)
    if kind is None and "patch_embed.proj.weight" in files.weights:
        return VideoSwin.read(files)
    raise InputError(
        f"{files.folder} holds a model of type {kind or 'unknown'}. The backbones are ResNet, "
        "CLIP, DETR and torchvision's Video Swin."
    )


def load_backbone(name: str) -> tuple[Backbone, Params]:
    """`name` is a folder, or a name on the Hugging Face hub."""
    with _reading(name):
        backbone, weights = _read(PretrainedFiles.open(name))
        return backbone, fit_weights(backbone.module(), weights, backbone.blank_input())


def load_text_tower(name: str) -> tuple[ClipText, Params, PretrainedFiles]:
    with _reading(name):
        files = PretrainedFiles.open(name)
        tower, weights = ClipText.read(files)
        return tower, fit_weights(tower, weights, np.zeros((1, 1), np.int32)), files
