"""Beam search as one compiled loop over a fixed-size state. A beam of one is greedy decoding."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array

from gebc_jax.inputs import END, Windows
from gebc_jax.losses import next_word
from gebc_jax.model import Cache, DualStreamTransformer
from gebc_jax.model_config import LossConfig
from whenwhat_core.nn.masking import MASKED
from whenwhat_core.nn.tokens import PADDING

State = TypeVar("State")
# (cache, words [B, Q], step, visible [B, Q, steps x Q]) -> (probabilities [B, Q, U], cache)
NextWord = Callable[[State, Array, Array, Array], tuple[Array, State]]


class Decoded(NamedTuple):
    words: Array  # [B, C, N], with END and then padding
    log_probability: Array  # [B, C]


class _Search(NamedTuple):
    step: Array
    last: Array  # [B, C, beam] the word that each hypothesis reads next
    words: Array  # [B, C, beam, N]
    scores: Array  # [B, C, beam], best first
    ended: Array  # [B, C, beam]
    # The cache is never reordered. Each step adds a slot for every hypothesis, and a hypothesis
    # inherits from its parent the mask of the slots that it attends to.
    visible: Array  # [B, C, beam, N x C x beam]
    cache: chex.ArrayTree


def beam_search(
    advance_model: NextWord[State],
    cache: State,
    starts: Array,
    wanted: Array,
    *,
    beam: int,
    steps: int,
) -> Decoded:
    """The likeliest captions found from the tokens `starts` [B, C].

    The cache needs room for steps x C x beam words. Windows that are not `wanted` [B] are padding,
    and never keep the loop going. No caption is empty or holds the unknown word.
    """
    batch, count = starts.shape
    shape, hypotheses = (batch, count, beam), count * beam

    def unfinished(search: _Search) -> Array:
        # Scores only fall, so a caption that has ended in first place cannot be overtaken.
        return (search.step < steps) & ~search.ended[..., 0].all()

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
        gains = jnp.where(allowed, jnp.log(probabilities.clip(1e-30)), MASKED).reshape(*shape, -1)
        gains = jnp.where(search.ended[..., None], jnp.where(ids == PADDING, 0, MASKED), gains)
        totals = (search.scores[..., None] + gains).reshape(batch, count, -1)
        scores, best = jax.lax.top_k(totals, beam)
        parent, word = jnp.divmod(best, len(ids))

        def inherited(x: Array) -> Array:
            return jnp.take_along_axis(x, parent[..., None], axis=2)

        words = inherited(search.words).at[..., search.step].set(word)
        return _Search(search.step + 1, word, words, scores, word <= END, inherited(visible), cache)

    first = _Search(
        step=jnp.zeros((), jnp.int32),
        last=jnp.broadcast_to(starts[..., None], shape),
        words=jnp.full((*shape, steps), PADDING),
        # The hypotheses start out equal, so only one of them may branch.
        scores=jnp.broadcast_to(jnp.where(jnp.arange(beam) == 0, 0.0, MASKED), shape),
        ended=jnp.broadcast_to(~wanted[:, None, None], shape),
        visible=jnp.zeros((*shape, steps * hypotheses), bool),
        cache=cache,
    )
    search = jax.lax.while_loop(unfinished, advance, first)
    return Decoded(search.words[:, :, 0], search.scores[:, :, 0])


class Member(NamedTuple):
    """One model of an ensemble, with its input."""

    model: DualStreamTransformer
    variables: chex.ArrayTree
    windows: Windows
    streams: LossConfig  # how the two streams are weighted


def decode(ensemble: Sequence[Member], *, beam: int = 1, steps: int = 22) -> Decoded:
    """Captions for the windows' fields. Several models are Section 2.3's word-level ensemble."""
    windows = ensemble[0].windows
    hypotheses = windows.fields.shape[1] * beam

    def advance_models(
        caches: list[Cache], words: Array, step: Array, visible: Array
    ) -> tuple[Array, list[Cache]]:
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
    return beam_search(advance_models, caches, starts, wanted, beam=beam, steps=steps)
