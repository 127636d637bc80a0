"""A feature for each token of a sentence, in place of word vectors: from a model, or from files."""

from collections.abc import Iterator, Sequence

import numpy as np

from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.readers import ARRAY_SUFFIXES, FeatureSource
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import ArrayStore, Contents, feature_contents, mapped_store
from whenwhat_core.backbones.text_encoder import TextEncoder, text_encoder
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path


def _file_name(sentence: Sentence) -> str:
    return f"qid{sentence.qid}"


def text_recipe(setting: str, sentences: Sequence[Sentence]) -> Recipe:
    """`setting` is a folder of qid<qid>.npz files, or else names a backbone with a text tower."""
    folder = as_path(setting)
    if not any(file.suffix in ARRAY_SUFFIXES for file in folder.glob("qid*")):
        encoder = text_encoder(setting)
        return Recipe((Stream("text", encoder.width, encoder.name, encoder.weights_id),), 0, True)
    texts: dict[str, str] = {}
    if shared := [s.qid for s in sentences if texts.setdefault(str(s.qid), s.text) != s.text]:
        raise InputError(
            f"Files of text features go by qid, but the splits give different sentences the same: "
            f"{first_few(shared)}. Use annotations that state each sentence's own qid."
        )
    source, first = FeatureSource(folder), _file_name(sentences[0])
    source.require([first])
    width = source.read(first).shape[1]
    return Recipe((Stream("text", width),), 0, True)


def encoder_of(recipe: Recipe) -> TextEncoder:
    """The encoder that a text recipe names, if it still has the weights that the recipe records."""
    (stream,) = recipe.streams
    if not stream.backbone:
        raise InputError(
            "The run read its sentences' features from files, so it cannot take new sentences. "
            "Train with data.text_features set to the text model itself."
        )
    encoder = text_encoder(stream.backbone)
    if stream.weights not in ("", encoder.weights_id):
        raise InputError(
            f"The weights or the tokenizer of {stream.backbone} have changed since the run was "
            "trained. Put the earlier files back, or train a new run."
        )
    return encoder


def encode_texts(texts: Sequence[str], recipe: Recipe) -> Iterator[tuple[np.ndarray, int]]:
    """Each text's prepared token features, and their number."""
    encoder = encoder_of(recipe)
    return (recipe.prepare([text.tokens], [encoder.name], None) for text in encoder.encode(texts))


def open_text_store(sentences: Sequence[Sentence], setting: str, recipe: Recipe) -> ArrayStore:
    """The sentences' prepared token features, in order."""
    if not recipe.streams[0].backbone:
        source, names = FeatureSource(as_path(setting)), [*map(_file_name, sentences)]
        return mapped_store(feature_contents([source], names, recipe, None))
    texts = [sentence.text for sentence in sentences]
    encoder = encoder_of(recipe)
    contents = Contents(
        name=digest(texts, recipe),
        fingerprint=encoder.weights_id,
        family=digest(encoder.name),
        members=texts,
        recipe=recipe,
        prepare=lambda _: encode_texts(texts, recipe),
    )
    return mapped_store(contents)
