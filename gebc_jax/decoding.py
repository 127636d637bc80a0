"""Beam search as one compiled loop over a fixed-size state. A beam of one is greedy decoding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gebc_jax.inputs import END
from input_pipeline.text.vocabulary import PADDING
from whenwhat_core.nn.layers import MASKED

# (cache, words [B, Q], step, visible [B, Q, steps x Q]) -> (probabilities [B, Q, U], cache)
NextWord = Callable[[Any, Array, Array, Array], tuple[Array, Any]]


class Decoded(NamedTuple):
    words: Array  # [B, C, N], with END and then padding
    log_probability: Array  # [B, C]


class _Search(NamedTuple):
    step: Array
    last: Array  # [B, C, beam] the word that each row reads next
    words: Array  # [B, C, beam, N]
    scores: Array  # [B, C, beam], best first
    ended: Array  # [B, C, beam]
    # The cache is never reordered. Each step adds a slot for every row, and a row that takes over
    # from another inherits which slots it sees.
    visible: Array  # [B, C, beam, N x C x beam]
    cache: Any


def beam_search(
    next_word: NextWord, cache: Any, starts: Array, wanted: Array, *, beam: int, steps: int
) -> Decoded:
    """The likeliest captions found from the tokens `starts` [B, C].

    The cache needs room for steps x C x beam words. Windows that are not `wanted` [B] are padding,
    and never keep the loop going. No caption is empty or holds the unknown word.
    """
    batch, count = starts.shape
    shape, rows = (batch, count, beam), count * beam

    def unfinished(search: _Search) -> Array:
        # Scores only fall, so a caption that has ended in first place cannot be overtaken.
        return (search.step < steps) & ~search.ended[..., 0].all()

    def advance(search: _Search) -> _Search:
        own_slot = search.step * rows + jnp.arange(rows).reshape(count, beam, 1)
        visible = search.visible | (own_slot == jnp.arange(steps * rows))
        probabilities, cache = next_word(
            search.cache,
            search.last.reshape(batch, rows),
            search.step,
            visible.reshape(batch, rows, -1),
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
        # The rows start out equal, so only one of them may branch.
        scores=jnp.broadcast_to(jnp.where(jnp.arange(beam) == 0, 0.0, MASKED), shape),
        ended=jnp.broadcast_to(~wanted[:, None, None], shape),
        visible=jnp.zeros((*shape, steps * rows), bool),
        cache=cache,
    )
    search = jax.lax.while_loop(unfinished, advance, first)
    return Decoded(search.words[:, :, 0], search.scores[:, :, 0])
