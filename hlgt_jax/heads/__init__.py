"""The heads, by the value of `model.queries` that selects each."""

import math

from hlgt_jax.heads.anchored import AnchoredHead
from hlgt_jax.heads.base import Head
from hlgt_jax.heads.dense import DenseHead
from hlgt_jax.heads.matching import MatchHead
from hlgt_jax.heads.slots import ClipSlotHead, SlotHead
from hlgt_jax.model_config import ModelConfig

HEADS: dict[str, type[Head]] = {
    "dense": DenseHead,
    "matching": MatchHead,
    "formula": MatchHead,  # whose ranking the formula alone shares
    "anchored": AnchoredHead,
    "learned": SlotHead,
    "none": ClipSlotHead,
}


def head_for(config: ModelConfig) -> type[Head]:
    if config.queries not in HEADS:
        raise ValueError(f"`model.queries` must be one of {', '.join(HEADS)}")
    if not (HEADS[config.queries].any_length or (config.max_rows or math.inf) <= config.chapter):
        raise ValueError(
            f"with {config.queries} queries, `model.max_rows` must be from 1 to `model.chapter`"
        )
    return HEADS[config.queries]
