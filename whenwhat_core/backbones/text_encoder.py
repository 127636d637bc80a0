"""The one interface to every text tower: token features and sentence embeddings, in batches."""

import bisect
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from whenwhat_core.backbones.families import load_text_weights, read_text_tower, weights_id
from whenwhat_core.backbones.hub import canonical
from whenwhat_core.backbones.pretrained import PretrainedFiles
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.devices.compilation import compiled, on_cpu
from whenwhat_core.io.threads import prefetch

# Texts are packed end to end in rows of at least so many tokens, so that little is padding.
_SHORTEST_ROW = 64
_BATCH_TOKENS, _BATCH_TOKENS_ON_CPU = 4096, 512
_FEWEST_PACKED = 8  # fewer texts, such as a query, are encoded a row at a time
_REMEMBERED = 64  # of those. A search asks for its sentence several times, and so does its label.
# `encode` packs this many texts at a time, and holds their token features in memory.
_HELD_TOGETHER = 512


class EncodedText(NamedTuple):
    tokens: np.ndarray  # [tokens, width], with the start and end tokens and without padding
    # [embedding_width], in the space of the backbone's rows. Its length is the model's own, so
    # compare it with rows by cosine.
    embedding: np.ndarray


def padded_length(tokens: int) -> int:
    """16, 32, 48, 64 and then powers of two, so that few shapes are compiled."""
    return tokens + -tokens % 16 if tokens <= 64 else 1 << (tokens - 1).bit_length()


def _take_row(waiting: list[tuple[int, str]], room: int) -> list[str]:
    """Takes the longest text that fits, again and again. `waiting` is sorted by their lengths."""
    row = []
    while fitting := bisect.bisect_right(waiting, room, key=lambda each: each[0]):
        length, text = waiting.pop(fitting - 1)
        row.append(text)
        room -= length
    return row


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
        self._known: dict[str, np.ndarray] = {}
        self._encode_query = functools.lru_cache(_REMEMBERED)(self._encode_one)

    def encode(self, texts: Sequence[str]) -> Iterator[EncodedText]:
        """Each text's features, in order."""
        for start in range(0, len(texts), _HELD_TOGETHER):
            some = texts[start : start + _HELD_TOGETHER]
            encoded = dict(self._encode_distinct(some))
            yield from (encoded[text] for text in some)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Only the embeddings: float32 [texts, embedding_width]."""
        embeddings = self._embeddings(texts)
        rows = np.array([embeddings[text] for text in texts], np.float32)
        return rows.reshape(len(texts), self.embedding_width)

    def knowing(self, texts: Sequence[str]) -> Self:
        """A copy whose `embed` looks those texts up. They are embedded now, all together."""
        embeddings, other = self._embeddings(texts), copy.copy(self)
        other._known = embeddings
        return other

    def _embeddings(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        known = {text: self._known[text] for text in texts if text in self._known}
        new = self._encode_distinct([text for text in texts if text not in known])
        return known | {text: encoded.embedding for text, encoded in new}

    def can_read(self, text: str) -> bool:
        """False for a text in a script that the model lacks, which equals any other such text."""
        tokenizer = self._tower.tokenizer
        words = tokenizer.encode(text.split())
        return 2 * sum(tokenizer.unknown_id in word for word in words) <= len(words)

    def _encode_distinct(self, texts: Sequence[str]) -> Iterable[tuple[str, EncodedText]]:
        if len(distinct := list(dict.fromkeys(texts))) < _FEWEST_PACKED:
            return [(text, self._encode_query(text)) for text in distinct]
        return self._encode(distinct)

    def _encode_one(self, text: str) -> EncodedText:
        ((_, encoded),) = self._encode([text])
        encoded.embedding.setflags(write=False)  # it is shared
        return encoded

    def _encode(self, distinct: list[str]) -> Iterator[tuple[str, EncodedText]]:
        tower = self._tower
        ids = dict(zip(distinct, tower.tokenizer.encode(distinct), strict=True))
        lengths = {text: len(own) for text, own in ids.items()}
        if tower.fixed_length:
            padding = [tower.tokenizer.pad_id] * self.max_tokens
            ids = {text: (own + padding)[: self.max_tokens] for text, own in ids.items()}
        started = ((places, self._run(*inputs)) for places, inputs in self._batches(ids))
        for places, result in prefetch(started):
            tokens, outputs = map(np.asarray, result)
            for text, place in places.items():
                embedding = tower.pool(ids[text], outputs[place]).copy()  # a view keeps the batch
                yield text, EncodedText(tokens[place][: lengths[text]], embedding)

    def _batches(
        self, ids: dict[str, list[int]]
    ) -> Iterator[tuple[dict[str, tuple[int, slice]], np.ndarray]]:
        """Where each of a batch's texts lies, and its ids and positions [2, B, N]."""
        waiting = sorted((len(own), text) for text, own in ids.items())
        while waiting:
            rows, length = 1, min(padded_length(waiting[-1][0]), self.max_tokens)
            if len(ids) > 1:
                length = max(length, _SHORTEST_ROW)
                rows = max((_BATCH_TOKENS_ON_CPU if on_cpu() else _BATCH_TOKENS) // length, 1)
            places, inputs = {}, np.zeros((2, rows, length), np.int32)
            for row in range(rows):
                stop = 0
                for text in _take_row(waiting, length):
                    start, stop = stop, stop + len(ids[text])
                    places[text] = row, slice(start, stop)
                    inputs[:, row, start:stop] = ids[text], range(stop - start)
            yield places, inputs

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
