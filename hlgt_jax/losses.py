"""HLGT's losses. Each is a value per sentence, [S]."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from hlgt_jax.config import LossConfig
from hlgt_jax.heads import Candidates, Slots
from hlgt_jax.inputs import Pack
from hlgt_jax.model import Output
from hlgt_jax.spans import generalized_iou
from whenwhat_core.nn.layers import masked_softmax


def _mean(values: Array, mask: Array) -> Array:
    return jnp.where(mask, values, 0).sum(-1) / jnp.maximum(mask.sum(-1), 1)


def _nearness(a: Array, b: Array, b_mask: Array) -> Array:
    """The softmax over b of -|a - b|^2, scaled as attention is so that it does not saturate."""
    products = jnp.einsum("sad,sbd->sab", a, b).astype(jnp.float32)
    # |a|^2 is the same for every b, and cancels.
    logits = 2 * products - jnp.square(b.astype(jnp.float32)).sum(-1)[:, None]
    return masked_softmax(logits * a.shape[-1] ** -0.5, b_mask[:, None])


def cycle_consistency(
    phrases: Array, phrase_mask: Array, clips: Array, clip_mask: Array, form: str
) -> Array:
    """Eqs. 19 to 21: from each phrase to its soft nearest clip, and back to the phrases."""
    chex.assert_shape(phrases, (*phrase_mask.shape, clips.shape[-1]))
    nearest = _nearness(phrases, clips, clip_mask).astype(clips.dtype) @ clips  # Eq. 19
    back = _nearness(nearest, phrases, phrase_mask)  # [S, J, J]: Eq. 20's weights
    source = jnp.arange(phrases.shape[1])
    miss = (back * source).sum(-1) - source  # p - j
    # The cosine of the scalars p and j is always 1, so it is taken between their distributions.
    cosine = (back * jnp.eye(len(source))).sum(-1) / jnp.linalg.norm(back, axis=-1)
    forms = {"exp_cos": jnp.exp(-cosine), "cos": -cosine, "l1": jnp.abs(miss), "l2": miss**2}
    return _mean(forms[form], phrase_mask)


def boundary_cost(spans: Array, truth: Array, config: LossConfig) -> Array:
    """Eq. 22 without its confidence: [..., 2] x [..., 2] -> [...]."""
    cost = config.l1_weight * jnp.abs(spans - truth).sum(-1)
    if config.boundary:
        cost += config.iou_weight * (1 - generalized_iou(spans, truth))
    return cost


def set_losses(slots: Slots, truth: Array, config: LossConfig) -> dict[str, Array]:
    """Eq. 22 gives each true span its slot. All slots learn whether they were the one."""
    is_true = truth[..., 1] > truth[..., 0]
    costs = boundary_cost(slots.spans[:, None], truth[:, :, None], config)  # [S, G, M]
    ranking = jnp.where(slots.mask[:, None], costs - jax.nn.sigmoid(slots.logits)[:, None], jnp.inf)
    chosen = jax.nn.one_hot(ranking.argmin(-1), costs.shape[-1]) * is_true[..., None]
    confidence = optax.sigmoid_binary_cross_entropy(slots.logits, chosen.max(1))
    return {
        "boundary": _mean((costs * chosen).sum(-1), is_true),
        "confidence": _mean(confidence, slots.mask),
    }


def presence_loss(logits: Array, own: Array, others: Array) -> Array:
    """logits and others are [S, V]. Its own video weighs as much as all the others together."""
    is_own = own[:, None] == jnp.arange(logits.shape[1])
    errors = optax.sigmoid_binary_cross_entropy(logits, is_own)
    return jnp.where(others.any(-1), (_mean(errors, is_own) + _mean(errors, others)) / 2, 0)


def dense_losses(candidates: Candidates, pack: Pack, config: LossConfig) -> dict[str, Array]:
    truth = pack.truth
    is_true = truth[..., 1] > truth[..., 0]
    overlaps = generalized_iou(candidates.grid[:, None], truth[:, :, None])  # [S, G, C]
    targets = masked_softmax(config.sharpness * overlaps, candidates.mask[:, None])

    def expected(values: Array) -> Array:
        return _mean(jnp.where(candidates.mask[:, None], targets * values, 0).sum(-1), is_true)

    # The video must explain what the prior cannot: it gets no help in learning the prior itself.
    posterior = jax.nn.log_softmax(jax.lax.stop_gradient(candidates.prior) + candidates.evidence)

    rows = candidates.row_mask.sum(-1)[:, None, None]
    start, end = truth[..., :1] * rows, truth[..., 1:] * rows
    row = jnp.arange(candidates.row_mask.shape[1])
    inside = jnp.clip(jnp.minimum(end, row + 1) - jnp.maximum(start, row), 0, 1).max(1)
    if pack.ratings is not None:
        inside *= jnp.pad(pack.ratings, ((0, 0), (0, len(row) - pack.ratings.shape[1])))
    relevance = optax.sigmoid_binary_cross_entropy(candidates.relevance, inside)
    return {
        "prior": expected(-candidates.prior[:, None]),
        "span": expected(-posterior[:, None]),
        "relevance": _mean(relevance, candidates.row_mask),
        "boundary": expected(boundary_cost(candidates.spans[:, None], truth[:, :, None], config)),
    }


def losses(output: Output, pack: Pack, config: LossConfig) -> dict[str, Array]:
    """Each term, and as "loss" their weighted sum (Eq. 23)."""
    chex.assert_shape(pack.truth, (len(output.sentence.mask), None, 2))
    if isinstance(output.proposals, Slots):
        terms = set_losses(output.proposals, pack.truth, config)
    else:
        terms = dense_losses(output.proposals, pack, config)
    if output.presence is not None and pack.others is not None:
        terms["presence"] = presence_loss(output.presence, pack.sentences.video, pack.others)
    if config.cycle != "none":
        phrases, clips = output.sentence, output.video
        terms["cycle"] = cycle_consistency(
            phrases.parts, phrases.part_mask, clips.parts, clips.part_mask, config.cycle
        )
    weights = {
        "boundary": config.boundary_weight,
        "confidence": config.boundary_weight,
        "relevance": config.relevance_weight,
        "presence": config.presence_weight,
        "cycle": config.cycle_weight,
    }
    weighted = [weights.get(name, 1.0) * term for name, term in terms.items()]
    return {"loss": jnp.stack(weighted).sum(0), **terms}
