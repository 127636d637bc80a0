"""Beam search as one compiled loop over a fixed-size state. A beam of one is greedy decoding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gebc_jax.inputs import END, Windows
from gebc_jax.losses import next_word
from gebc_jax.model_config import LossConfig
from whenwhat_core.nn.masking import MASKED, PADDING

# (cache, words [B, Q], step, visible [B, Q, steps x Q]) -> (probabilities [B, Q, U], cache)
type NextWord[State] = Callable[[State, Array, Array, Array], tuple[Array, State]]


class Decoded(NamedTuple):
    words: Array  # [B, C, N], with END and then padding
    log_probability: Array  # [B, C]


class Beam(NamedTuple):
    """The candidates for each caption when the search has ended."""

    captions: Decoded  # with an axis for the beam after C
    scores: Array  # [B, C, beam], best first; `MASKED` where there is no candidate

    def take(self, chosen: Array) -> Decoded:
        """The candidates at the indices `chosen` [B, C]."""
        return jax.tree.map(lambda x: x[*jnp.indices(chosen.shape), chosen], self.captions)

    def best(self) -> Decoded:
        return self.take(self.scores.argmax(-1))


class _Search(NamedTuple):
    step: Array
    last: Array  # [B, C, beam] the word that each hypothesis reads next
    words: Array  # [B, C, beam, N]
    scores: Array  # [B, C, beam], best first
    log_probability: Array  # [B, C, beam]
    ended: Array  # [B, C, beam]
    # The cache is never reordered. Each step adds a slot for every hypothesis, and a hypothesis
    # inherits from its parent the mask of the slots that it attends to.
    visible: Array  # [B, C, beam, N x C x beam]
    cache: chex.ArrayTree


def _repeats(words: Array, step: Array, n: int, vocabulary_size: int) -> Array:
    """[..., U] the words that would complete an n-gram that `words` [..., N] already hold."""
    places = jnp.arange(words.shape[-1])
    follows = jnp.broadcast_to((n - 1 <= places) & (places < step), words.shape)
    for back in range(1, n):
        follows &= jnp.roll(words, back, -1) == words[..., step - back, None]
    blocked = jnp.where(follows, words, PADDING).reshape(-1, len(places))
    banned = jax.vmap(lambda ids: jnp.zeros(vocabulary_size, bool).at[ids].set(True))(blocked)
    return banned.reshape(*words.shape[:-1], vocabulary_size)


def beam_candidates[State](
    advance_model: NextWord[State],
    cache: State,
    starts: Array,
    wanted: Array,
    *,
    beam: int,
    steps: int,
    no_repeat: int = 0,
    margin: float = 0.0,
    bonus: Array | None = None,
) -> Beam:
    """The likeliest captions found from the tokens `starts` [B, C].

    The cache needs room for steps x C x beam words. Windows that are not `wanted` [B] are padding,
    and never keep the loop going. No caption is empty, holds the unknown word, or has the same
    `no_repeat` words in a row twice. A caption's score is its log probability, plus the `bonus`
    [B, C, U] of each word, which is taken off again where a word is repeated. The search ends when
    no open caption is within `margin` of the best that has ended.
    """
    batch, count = starts.shape
    shape, hypotheses = (batch, count, beam), count * beam

    def unfinished(search: _Search) -> Array:
        return (search.step < steps) & ~search.ended.all()

    def advance(search: _Search) -> _Search:
        own_slot = search.step * hypotheses + jnp.arange(hypotheses).reshape(count, beam, 1)
        visible = search.visible | (own_slot == jnp.arange(steps * hypotheses))
        probabilities, cache = advance_model(
            search.cache,
            search.last.reshape(batch, hypotheses),
            search.step,
            visible.reshape(batch, hypotheses, -1),
        )
        ids = jnp.arange(probabilities.shape[-1])
        allowed = (ids > END) | ((ids == END) & (search.step > 0))
        if no_repeat:
            allowed &= ~_repeats(search.words, search.step, no_repeat, len(ids))
        gains = jnp.where(allowed, jnp.log(probabilities.clip(1e-30)).reshape(*shape, -1), MASKED)
        gains = jnp.where(search.ended[..., None], jnp.where(ids == PADDING, 0, MASKED), gains)
        totals = search.scores[..., None] + gains
        if bonus is not None:
            used = _repeats(search.words, search.step, 1, len(ids))
            totals += jnp.where(used, -1, 1) * jnp.where(ids > END, bonus[:, :, None], 0)
        scores, best = jax.lax.top_k(totals.reshape(batch, count, -1), beam)
        parent, word = jnp.divmod(best, len(ids))

        def inherited(x: Array) -> Array:
            return jnp.take_along_axis(x, parent[..., None], axis=2)

        words = inherited(search.words).at[..., search.step].set(word)
        sums = (search.log_probability[..., None] + gains).reshape(batch, count, -1)
        log_probability = jnp.take_along_axis(sums, best, axis=2)
        # A caption that is out of reach is dropped at once, so that it never comes back while the
        # batch's other captions keep the loop going.
        leader = jnp.where(word <= END, scores, MASKED).max(-1, keepdims=True)
        dropped = scores < leader - margin
        return _Search(
            step=search.step + 1,
            last=word,
            words=words,
            scores=jnp.where(dropped, MASKED, scores),
            log_probability=log_probability,
            ended=(word <= END) | dropped,
            visible=inherited(visible),
            cache=cache,
        )

    first = _Search(
        step=jnp.zeros((), jnp.int32),
        last=jnp.broadcast_to(starts[..., None], shape),
        words=jnp.full((*shape, steps), PADDING),
        # The hypotheses start out equal, so only one of them may branch.
        scores=jnp.broadcast_to(jnp.where(jnp.arange(beam) == 0, 0.0, MASKED), shape),
        log_probability=jnp.zeros(shape),
        ended=jnp.broadcast_to(~wanted[:, None, None], shape),
        visible=jnp.zeros((*shape, steps * hypotheses), bool),
        cache=cache,
    )
    search = jax.lax.while_loop(unfinished, advance, first)
    return Beam(Decoded(search.words, search.log_probability), search.scores)


def beam_search[State](
    advance_model: NextWord[State], cache: State, starts: Array, wanted: Array, **options: Any
) -> Decoded:
    """The best of `beam_candidates`."""
    return beam_candidates(advance_model, cache, starts, wanted, **options).best()


class Member(NamedTuple):
    """One model of an ensemble, with its input."""

    model: nn.Module  # a `DualStreamTransformer`, or a wrapper that has its methods
    variables: chex.ArrayTree
    windows: Windows
    streams: LossConfig  # how the two streams are weighted


def ensemble_candidates(
    ensemble: Sequence[Member], *, beam: int, steps: int, **options: Any
) -> Beam:
    """`beam_candidates` for the windows' fields. Several models are Section 2.3's ensemble."""
    windows = ensemble[0].windows
    hypotheses = windows.fields.shape[1] * beam

    def advance_models(
        caches: list[chex.ArrayTree], words: Array, step: Array, visible: Array
    ) -> tuple[Array, list[chex.ArrayTree]]:
        probabilities, updated = [], []
        for (model, variables, _, streams), cache in zip(ensemble, caches, strict=True):
            logits, cache = model.apply(
                variables,
                cache,
                words,
                step[None, None],
                visible,
                step * hypotheses,
                method="extend",
            )
            probabilities.append(next_word(logits, streams))
            updated.append(cache)
        return jnp.stack(probabilities).mean(0), updated

    caches = [
        each.model.apply(each.variables, each.windows, steps * hypotheses, method="prefix")
        for each in ensemble
    ]
    starts = ensemble[0].model.vocabulary_size + windows.fields
    wanted = windows.label[:, 0] != PADDING
    return beam_candidates(
        advance_models, caches, starts, wanted, beam=beam, steps=steps, **options
    )


def decode(
    ensemble: Sequence[Member], *, beam: int = 1, steps: int = 22, no_repeat: int = 0
) -> Decoded:
    """The likeliest caption found for each of the windows' fields."""
    return ensemble_candidates(ensemble, beam=beam, steps=steps, no_repeat=no_repeat).best()
