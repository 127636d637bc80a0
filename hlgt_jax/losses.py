"""HLGT's loss: the head's terms, and cross-modal cycle consistency."""

import chex
import jax.numpy as jnp
from jax import Array

from hlgt_jax.heads import head_for
from hlgt_jax.heads.base import LossTerm
from hlgt_jax.inputs import Pack
from hlgt_jax.model import Output
from hlgt_jax.model_config import LossConfig, ModelConfig
from whenwhat_core.nn.masking import masked_average, masked_softmax


def _soft_nearest(a: Array, b: Array, b_mask: Array) -> Array:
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
    nearest = _soft_nearest(phrases, clips, clip_mask).astype(clips.dtype) @ clips  # Eq. 19
    back = _soft_nearest(nearest, phrases, phrase_mask)  # [S, J, J]: Eq. 20's weights
    source = jnp.arange(phrases.shape[1])
    miss = (back * source).sum(-1) - source  # p - j
    # The cosine of the scalars p and j is always 1, so it is taken between their distributions.
    cosine = (back * jnp.eye(len(source))).sum(-1) / jnp.linalg.norm(back, axis=-1)
    forms = {"exp_cos": jnp.exp(-cosine), "cos": -cosine, "l1": jnp.abs(miss), "l2": miss**2}
    return masked_average(forms[form], phrase_mask)


def loss(output: Output, pack: Pack, model: ModelConfig, config: LossConfig) -> dict[str, Array]:
    """Each term [S] by its name, and as "loss" their weighted sum (Eq. 23).

    A sentence with no true span is padding, and all its terms are 0.
    """
    chex.assert_shape(pack.truth, (len(output.sentence.mask), None, 2))
    terms = head_for(model).loss(output.proposals, pack, config)
    if config.cycle != "none":
        phrases, clips = output.sentence, output.video
        cycle = cycle_consistency(
            phrases.parts, phrases.part_mask, clips.parts, clips.part_mask, config.cycle
        )
        terms["cycle"] = LossTerm(cycle, config.cycle_weight)
    labelled = pack.truth_mask.any(-1)
    values = {name: jnp.where(labelled, term.values, 0) for name, term in terms.items()}
    total = jnp.stack([terms[name].weight * each for name, each in values.items()]).sum(0)
    return {"loss": total, **values}
