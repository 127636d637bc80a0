"""A feature for each token of a sentence, in place of word vectors: from CLIP, or from files."""

import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from input_pipeline.annotations.sentences import Sentence
from input_pipeline.features.readers import ARRAY_SUFFIXES, FeatureSource
from input_pipeline.features.recipe import Recipe, Stream
from input_pipeline.features.store import ArrayStore, Contents, feature_contents, mapped_store
from whenwhat_core.backbones.catalogue import load_text_tower
from whenwhat_core.backbones.hub import canonical
from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.files import digest
from whenwhat_core.io.paths import as_path

# Texts are encoded this many at a time, padded to a multiple of this many tokens.
_BATCH = 16


class ClipEncoder:
    def __init__(self, name: str) -> None:
        import tokenizers

        tower, params, files = load_text_tower(name)
        if not (file := files.folder / "tokenizer.json").exists():
            raise InputError(f"{name} has no tokenizer.json.")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(file))
        self._tokenizer.enable_truncation(tower.max_tokens)
        self._tokenizer.no_padding()
        self._tower, self._run = (
            tower,
            functools.partial(jax.jit(tower.apply), jax.device_put(params)),
        )
        self.width = tower.tower.width

    def encode(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """[tokens, width] for each text, with the tokens that start and end it."""
        size = 1 if len(texts) == 1 else _BATCH
        for start in range(0, len(texts), size):
            tokens = [
                each.ids for each in self._tokenizer.encode_batch(texts[start : start + size])
            ]
            longest = max(map(len, tokens))
            ids = np.zeros(
                (size, min(longest + -longest % _BATCH, self._tower.max_tokens)), np.int32
            )
            for row, own in zip(ids, tokens, strict=False):
                row[: len(own)] = own
            features = np.asarray(self._run(ids))
            yield from (rows[: len(own)] for rows, own in zip(features, tokens, strict=False))


@functools.lru_cache(maxsize=1)
def clip_encoder(name: str) -> ClipEncoder:
    return ClipEncoder(name)


def _file_name(sentence: Sentence) -> str:
    return f"qid{sentence.qid}"


def text_recipe(setting: str, sentences: Sequence[Sentence]) -> Recipe:
    """`setting` is a folder of qid<qid>.npz files, or else names a CLIP model."""
    folder = as_path(setting)
    if not any(file.suffix in ARRAY_SUFFIXES for file in folder.glob("qid*")):
        return Recipe((Stream("text", clip_encoder(setting).width, canonical(setting)),), 0, True)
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


def encode_texts(texts: Sequence[str], recipe: Recipe) -> Iterator[tuple[np.ndarray, int]]:
    if not (backbone := recipe.streams[0].backbone):
        raise InputError(
            "The run read its sentences' features from files, so it cannot take new sentences. "
            "Train with data.text_features set to the CLIP model itself."
        )
    features = clip_encoder(backbone).encode(texts)
    return (recipe.prepare([rows], [backbone], None) for rows in features)


def open_text_store(sentences: Sequence[Sentence], setting: str, recipe: Recipe) -> ArrayStore:
    """The sentences' prepared token features, in order."""
    if not recipe.streams[0].backbone:
        source, names = FeatureSource(as_path(setting)), [*map(_file_name, sentences)]
        return mapped_store(feature_contents([source], names, recipe, None))
    texts = [sentence.text for sentence in sentences]
    return mapped_store(
        Contents(
            digest(texts, recipe), "", recipe, len(texts), lambda _: encode_texts(texts, recipe)
        )
    )
