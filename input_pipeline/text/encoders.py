"""A feature for each token of a sentence, in place of word vectors: from a model, or from files."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from input_pipeline import audit
from input_pipeline.annotations.records import Sentence
from input_pipeline.features.collection import Collection
from input_pipeline.features.readers import FeatureSource, read_array_file
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import ArrayStore, Contents, feature_contents, mapped_store
from input_pipeline.video.finding import ARRAY_SUFFIXES
from whenwhat_core.backbones.text_encoder import EncodedText, TextEncoder, text_encoder
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path

EMBEDDING_KEY = "pooler_output"  # in a file of text features


def _file_name(sentence: Sentence) -> str:
    return f"qid{sentence.qid}"


def encoder_recipe(encoder: TextEncoder, paired_stream: int | None = None) -> Recipe:
    """Where rows hold both tokens and the embedding, the narrower are padded with zeros."""
    width = encoder.width if paired_stream is None else max(encoder.width, encoder.embedding_width)
    stream = Stream("text", width, encoder.name, encoder.weights_id)
    return Recipe((stream,), 0, True, paired_stream=paired_stream)


def pairings(setting: str, text: Recipe, features: Recipe, first: Sentence) -> list[Recipe]:
    """The text recipe paired with each stream of features that is as wide as the embeddings."""
    widths = [stream.width - stream.word_columns for stream in features.streams]
    if text.streams[0].backbone:
        encoder = encoder_of(text)
        return [
            encoder_recipe(encoder, n) for n, w in enumerate(widths) if w == encoder.embedding_width
        ]
    try:
        size = _embedding_file(FeatureSource.open(as_path(setting)), _file_name(first)).size
    except InputError:  # the files hold only tokens
        return []
    fitting = [n for n, width in enumerate(widths) if width == size == text.row_size]
    return [dataclasses.replace(text, paired_stream=n) for n in fitting]


def _embedding_file(source: FeatureSource, name: str) -> np.ndarray:
    return read_array_file(source.file(name), EMBEDDING_KEY).reshape(1, -1)


def text_recipe(setting: str, sentences: Sequence[Sentence]) -> Recipe:
    """`setting` is a folder of qid<qid>.npz files, or else names a backbone with a text tower."""
    folder = as_path(setting)
    if not any(file.suffix in ARRAY_SUFFIXES for file in folder.glob("qid*")):
        return encoder_recipe(text_encoder(setting))
    texts: dict[str, str] = {}
    if shared := [s.qid for s in sentences if texts.setdefault(str(s.qid), s.text) != s.text]:
        raise InputError(
            f"Files of text features go by qid, but the splits give different sentences the same: "
            f"{first_few(shared)}. Use annotations that state each sentence's own qid."
        )
    source, first = FeatureSource.open(folder), _file_name(sentences[0])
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


def encode_texts(
    texts: Sequence[str], recipe: Recipe, encoder: TextEncoder
) -> Iterator[tuple[np.ndarray, int]]:
    """Each text's prepared token features, and their number."""

    def rows(text: EncodedText) -> np.ndarray:
        parts = (
            [text.tokens] if recipe.paired_stream is None else [text.tokens, text.embedding[None]]
        )
        return np.vstack([np.pad(x, [(0, 0), (0, recipe.row_size - x.shape[1])]) for x in parts])

    return (recipe.prepare([rows(text)], [encoder.name], None) for text in encoder.encode(texts))


def _file_contents(source: FeatureSource, names: Sequence[str], recipe: Recipe) -> Contents:
    tokens = feature_contents(Collection([source], recipe), names)

    def with_embeddings(findings: audit.Findings) -> Iterator[tuple[np.ndarray, int]]:
        for name, (rows, count) in zip(names, tokens.prepare(findings), strict=True):
            embedding, _ = recipe.prepare(
                [_embedding_file(source, name)], [source.place(name)], None
            )
            yield np.vstack([rows, embedding]), count + 1

    is_paired = recipe.paired_stream is not None
    return dataclasses.replace(tokens, prepare=with_embeddings) if is_paired else tokens


def open_text_store(sentences: Sequence[Sentence], setting: str, recipe: Recipe) -> ArrayStore:
    """The sentences' prepared token features, in order."""
    if not recipe.streams[0].backbone:
        source, names = FeatureSource.open(as_path(setting)), [*map(_file_name, sentences)]
        return mapped_store(_file_contents(source, names, recipe))
    texts = [sentence.text for sentence in sentences]
    encoder = encoder_of(recipe)
    contents = Contents(
        name=digest(texts, recipe),
        fingerprint=encoder.weights_id,
        count=len(texts),
        recipe=recipe,
        prepare=lambda _: encode_texts(texts, recipe, encoder),
    )
    return mapped_store(contents)
