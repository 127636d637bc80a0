"""Loading a backbone by name, whichever kind its files turn out to hold.

A name is a folder, or a name on the Hugging Face hub.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from whenwhat_core.backbones import bert, clip, detr, resnet, siglip, swin, whisper
from whenwhat_core.backbones.base import Backbone, Family, ImageReader, TextReader, TextTower
from whenwhat_core.backbones.hub import DEMO_BACKBONE
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import Weights, fit_weights
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import Params

# To add a backbone, write a module beside this one that defines `FAMILY`, and name it here.
FAMILIES: list[Family] = [
    module.FAMILY for module in (siglip, clip, bert, resnet, detr, swin, whisper)
]

Finetunable = clip.ClipImage | swin.VideoSwin


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name} cannot be loaded as a backbone: {cause}.") from None


def _readers(files: PretrainedFiles) -> tuple[ImageReader | None, TextReader | None]:
    kind = str(files.config.get("model_type") or "")
    for family in FAMILIES:
        if kind in family.image or kind in family.text:
            return family.image.get(kind), family.text.get(kind)
        if kind in family.speech:
            raise InputError(
                f"{files.name} transcribes speech, and reads neither pictures nor sentences. It is "
                "for --speech-model and `whenwhat transcribe`."
            )
        if not kind and family.telltale_weight in files.weights:
            return next(iter(family.image.values())), None
    raise InputError(
        f"{files.name} holds a model of type {kind or 'unknown'}. The backbones are: "
        f"{', '.join(family.name for family in FAMILIES)}."
    )


def has_image_tower(name: str) -> bool:
    """Reads no weights, and downloads only the config. An unknown kind is refused."""
    return name == DEMO_BACKBONE or _readers(PretrainedFiles(name))[0] is not None


def has_text_tower(name: str) -> bool:
    """Reads no weights, and downloads only the config. An unknown kind is refused."""
    return name != DEMO_BACKBONE and _readers(PretrainedFiles(name))[1] is not None


def _read_image_tower(files: PretrainedFiles) -> tuple[Backbone, Weights]:
    if not (read := _readers(files)[0]):
        raise InputError(f"{files.name} encodes only text, so it cannot read a video's pictures.")
    with _reading(files.name):
        return read(files)


def read_text_tower(files: PretrainedFiles) -> tuple[TextTower, Weights]:
    """The weights stay on disk until `load_text_weights`."""
    if not (read := _readers(files)[1]):
        with_text = ", ".join(family.name for family in FAMILIES if family.text)
        raise InputError(f"{files.name} has no text tower. These have one: {with_text}.")
    with _reading(files.name):
        return read(files)


def load_text_weights(name: str, tower: TextTower, weights: Weights) -> Params:
    with _reading(name):
        return fit_weights(tower.module, weights, *np.zeros((2, 1, 1), np.int32))


def read_speech_model(files: PretrainedFiles) -> tuple[whisper.Whisper, Weights]:
    """The weights stay on disk until `load_speech_weights`."""
    readers = {kind: read for family in FAMILIES for kind, read in family.speech.items()}
    if not (read := readers.get(str(files.config.get("model_type")))):
        raise InputError(f"{files.name} is not a speech model such as openai/whisper-base.")
    with _reading(files.name):
        return read(files)


def load_speech_weights(name: str, model: whisper.Whisper, weights: Weights) -> Params:
    samples = np.zeros((1, model.frames * whisper.FRAME), np.float32)
    with _reading(name):
        return fit_weights(model, weights, samples, np.zeros((1, 1), np.int32))


def load_backbone(name: str) -> tuple[Backbone, Params]:
    """The image tower and its weights."""
    backbone, weights = _read_image_tower(PretrainedFiles(name))
    with _reading(name):
        return backbone, fit_weights(backbone.module(), weights, backbone.blank_input())


def weights_id(name: str, *, text: bool = False) -> str:
    """Identifies the exact weights and settings behind a backbone's rows, wherever its files are.

    With `text`, those behind its text features, which depend on the tokenizer and not on the
    preprocessing of pictures. For a sentence encoder the two are the same.
    """
    if name == DEMO_BACKBONE:
        return name
    files = PretrainedFiles(name)
    # Reading a tower records which of the files it uses.
    (read_text_tower if text or not _readers(files)[0] else _read_image_tower)(files)
    return files.identity()
