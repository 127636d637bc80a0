"""The one interface to every text tower: token features and sentence embeddings, in batches."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from whenwhat_core.backbones.families import load_text_weights, read_text_tower, weights_id
from whenwhat_core.backbones.hub import canonical
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.devices.compilation import compiled

BATCH_SIZE = 16
# `encode` sorts this many texts at a time by length, and holds their token features in memory.
SORTED_TOGETHER = 512


class EncodedText(NamedTuple):
    tokens: np.ndarray  # [tokens, width], with the start and end tokens and without padding
    # [embedding_width], in the space of the backbone's rows. Its length is the model's own, so
    # compare it with rows by cosine.
    embedding: np.ndarray


def padded_length(tokens: int) -> int:
    """16, 32, 48, 64 and then powers of two, so that few shapes are compiled."""
    return tokens + -tokens % 16 if tokens <= 64 else 1 << (tokens - 1).bit_length()


class TextEncoder:
    """A backbone's text tower. Its weights are loaded when the first text is encoded."""

    def __init__(self, name: str) -> None:
        files = PretrainedFiles(name)
        self._tower, self._weights = tower, _ = read_text_tower(files)
        self.name = canonical(name)
        self.weights_id = files.identity()  # the same as `weights_id(name, text=True)`
        self.width, self.embedding_width = tower.width, tower.embedding_width
        self.max_tokens = tower.tokenizer.max_tokens
        # The logit of a row and a text is scale x cosine + bias. None where the model has none.
        self.logit_scale, self.logit_bias = tower.logit_scale, tower.logit_bias

    def encode(self, texts: Sequence[str]) -> Iterator[EncodedText]:
        """Each text's features, in order."""
        for start in range(0, len(texts), SORTED_TOGETHER):
            some = texts[start : start + SORTED_TOGETHER]
            encoded = dict(self._encode_distinct(some))
            yield from (encoded[text] for text in some)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Only the embeddings: float32 [texts, embedding_width]."""
        embeddings = {text: encoded.embedding for text, encoded in self._encode_distinct(texts)}
        rows = np.array([embeddings[text] for text in texts], np.float32)
        return rows.reshape(len(texts), self.embedding_width)

    def can_read(self, text: str) -> bool:
        """False for a text in a script that the model lacks, which equals any other such text."""
        tokenizer = self._tower.tokenizer
        words = tokenizer.encode(text.split())
        return 2 * sum(tokenizer.unknown_id in word for word in words) <= len(words)

    def _encode_distinct(self, texts: Sequence[str]) -> Iterator[tuple[str, EncodedText]]:
        """Shortest first, so that a batch holds little padding."""
        distinct = list(dict.fromkeys(texts))
        ids = dict(zip(distinct, self._tower.tokenizer.encode(distinct), strict=True))
        distinct.sort(key=lambda text: len(ids[text]))
        size = BATCH_SIZE if 2 * len(distinct) >= BATCH_SIZE else 1
        for start in range(0, len(distinct), size):
            batch = distinct[start : start + size]
            padded = self._pad([ids[text] for text in batch], size)
            tokens, embeddings = map(np.asarray, self._run(*padded))
            for row, text in enumerate(batch):
                yield text, EncodedText(tokens[row, : len(ids[text])], embeddings[row])

    def _pad(self, batch: list[list[int]], size: int) -> tuple[np.ndarray, np.ndarray]:
        """Ids and their mask. Copies of the last text fill the batch."""
        length = self.max_tokens
        if not self._tower.fixed_length:
            length = min(padded_length(max(map(len, batch))), length)
        batch = batch + batch[-1:] * (size - len(batch))
        mask = np.arange(length) < np.array([len(ids) for ids in batch])[:, None]
        ids = np.full(mask.shape, self._tower.tokenizer.pad_id, np.int32)
        ids[mask] = np.concatenate(batch)
        return ids, mask

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        params = load_text_weights(self.name, self._tower, self._weights)
        apply, params = at_precision(self.name, self._tower.module, params)
        return functools.partial(compiled(apply), jax.device_put(params))


@functools.lru_cache(maxsize=2)
def _shared_encoder(name: str, weights: str) -> TextEncoder:
    return TextEncoder(name)


def text_encoder(name: str) -> TextEncoder:
    """An encoder that is shared within the process, for as long as its files stay the same."""
    return _shared_encoder(canonical(name), weights_id(name, text=True))
