"""Whisper's greedy decoding with timestamps, for a batch whose windows start and end at any step.

The tokens of a window are its prompt, then segments of the form `time text... time`, then the end.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from whenwhat_core.backbones.whisper import Cache, SpecialTokens

# Greedy decoding can fall into a loop, so a run of this many tokens may come only so many times.
_RUN, _MOST_REPEATS = 4, 4
_LAST_FRAMES = 25  # no segment starts this close to the end of the sound
_SURE, _LEAST_CONFIDENCE = 0.8, 0.37
_LEAST_VARIETY = 0.6  # the share of pairs of tokens that are distinct

Step = Callable[[Array, Array, Cache, Array], tuple[Array, Cache]]


class Limits(NamedTuple):
    """When a window is done, if it has not ended by itself."""

    tokens: int
    least_speech: float = 0.25  # below this, `is_invented` would refuse nearly any words


class Text(NamedTuple):
    """What has been decoded of each window."""

    tokens: Array  # [B, L]
    log_probabilities: Array  # [B, L], of those tokens
    position: Array  # [B], of the latest token
    frames: Array  # [B], of sound before the padding
    speech: Array  # [B], the probability of speech, and in the language that was chosen
    done: Array  # [B]


def blank_text(frames: Array, length: int, special: SpecialTokens) -> Text:
    tokens, zeros = jnp.full((len(frames), length), special.start, int), jnp.zeros(len(frames))
    return Text(tokens, jnp.zeros(tokens.shape), zeros.astype(int), frames, zeros, zeros > 0)


def _looping_token(tokens: Array, position: Array) -> Array:
    """The token that would repeat a run once too often, or -1."""
    places = jnp.arange(len(tokens))
    follows = (places >= _RUN - 1) & (places <= position)  # the same tokens as the next one does
    for back in range(1, _RUN):
        follows &= jnp.roll(tokens, back) == tokens[position + 1 - back]
    counts = ((tokens[:, None] == tokens) & follows).sum(1)
    return jnp.where(counts.max() >= _MOST_REPEATS, tokens[counts.argmax()], -1)


def allowed_tokens(text: Text, special: SpecialTokens, size: int) -> Array:
    """[V]: what may come next in one window, whose `text` has no batch axis."""
    ids, zero = np.arange(size), special.first_timestamp
    is_stamp = (text.tokens >= zero) & (jnp.arange(len(text.tokens)) <= text.position)
    now = jnp.where(is_stamp, text.tokens, zero).max()
    is_open, after_stamp = is_stamp.sum() % 2 == 1, is_stamp[text.position]
    last = zero + text.frames

    words = is_open & (ids < special.end) & (ids != _looping_token(text.tokens, text.position))
    closing = is_open & ~after_stamp & (ids > now) & (ids <= last)
    opening = ~is_open & (ids >= now) & (ids <= jnp.maximum(last - _LAST_FRAMES, zero))
    # Whisper would end right after it opens a segment that it expects to hear whole in the next
    # window. No window hears that sound again, so it has to go on.
    ending = (ids == special.end) & is_stamp.any() & (is_open != after_stamp)
    allowed = (words | closing | opening | ending) & ~np.isin(ids, special.suppressed)
    if special.languages:
        allowed = jnp.where(
            text.position == 0, np.isin(ids, [*special.languages.values()]), allowed
        )
        allowed = jnp.where(text.position == 1, ids == special.tasks["transcribe"], allowed)
    return allowed


def _extended(text: Text, logits: Array, special: SpecialTokens, limits: Limits) -> Text:
    """One window's text with its next token."""
    zero, position = special.first_timestamp, text.position + 1
    total = jax.nn.logsumexp(logits)
    scores = jnp.where(allowed_tokens(text, special, len(logits)), logits, -jnp.inf)
    # A time is spread over many tokens, so they compete together against the likeliest word.
    word, stamp = scores[:zero].argmax(), zero + scores[zero:].argmax()
    token = jnp.where(jax.nn.logsumexp(scores[zero:]) > scores[word], stamp, word)
    no_speech = jnp.exp(logits[special.no_speech] - total)
    speech = jnp.exp(logits[token] - total) if special.languages else 1 - no_speech
    speech = jnp.where(position == 1, speech, text.speech)
    is_new = jnp.arange(len(text.tokens)) == position
    return Text(
        jnp.where(is_new, token, text.tokens),
        jnp.where(is_new, logits[token] - total, text.log_probabilities),
        position,
        text.frames,
        speech,
        (token == special.end) | (position == limits.tokens - 1) | (speech < limits.least_speech),
    )


def is_invented(text: Text, special: SpecialTokens) -> bool:
    """Whether one window's words are the kind that Whisper makes up for music and noise.

    It then doubts that there is speech, and is either unsure of its words or repeats itself.
    """
    decoded = slice(special.prompt_length, int(text.position) + 1)
    words = [token for token in text.tokens[decoded].tolist() if token < special.end]
    if not words or text.speech > _SURE:
        return False
    confidence = np.exp(np.mean(text.log_probabilities[decoded])) * np.sqrt(text.speech)
    variety = len(set(itertools.pairwise(words))) / max(len(words) - 1, 1)
    return bool(confidence < _LEAST_CONFIDENCE or (len(words) > 1 and variety < _LEAST_VARIETY))


def decode(
    step: Step, special: SpecialTokens, limits: Limits, text: Text, cache: Cache, clock: Array
) -> tuple[Text, Cache, Array]:
    """Goes on until one more window is done."""

    def advance(state: tuple[Text, Cache, Array]) -> tuple[Text, Cache, Array]:
        old, cache, clock = state
        latest = jnp.take_along_axis(old.tokens, old.position[:, None], 1)[:, 0]
        logits, cache = step(latest, old.position, cache, clock)

        def extend(one: Text, logits: Array) -> Text:
            new = _extended(one, logits, special, limits)
            return jax.tree.map(lambda a, b: jnp.where(one.done, a, b), one, new)

        return jax.vmap(extend)(old, logits), cache, clock + 1

    return jax.lax.while_loop(
        lambda state: (state[0].done == text.done).all(), advance, (text, cache, clock)
    )
