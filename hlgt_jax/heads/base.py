"""What a head is: it makes the segment queries, and turns the decoder's output into spans."""

from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.encoder import Encoding
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import LossConfig, ModelConfig
from hlgt_jax.spans import generalized_iou
from whenwhat_core.nn.layers import BlockConfig

RETURNED_SPANS = 10

Proposals = TypeVar("Proposals")  # a head's own output: a pytree of arrays


class Decoded(NamedTuple):
    """What a head can read, once the decoder has run. Chapters are joined end to end."""

    queries: Array  # [S, M, D]
    query_mask: Array  # [S, M]
    words: Array  # [S, N, E] the sentences' word vectors
    sentence: Encoding  # [S, ...]
    videos: Encoding  # [V, ...] all the videos
    own: Array  # [S] which of them each sentence is about
    seconds: Array  # [V]
    summaries: Array | None  # [V, ...] from `Head.summarize`


class LossTerm(NamedTuple):
    values: Array  # [S]
    weight: float


class Ranking(NamedTuple):
    spans: Array  # [S, K, 2] best first
    scores: Array  # [S, K]; 0 where there was no further span to give
    relevance: Array  # [S, T] from 0 to 1, for each row
    presence: Array  # [S] the probability that the sentence happens in the video at all


class Head(nn.Module, Generic[Proposals]):
    config: ModelConfig
    block: BlockConfig

    # Whether it works on videos of several chapters. If not, `model.max_rows` must shorten them.
    any_length: ClassVar[bool] = False

    def summarize(self, features: Array, mask: Array) -> Array | None:
        """Anything that the head needs from the raw features [V, T, F]. It runs once a video."""
        return None

    def queries(self, video: Encoding, sentence: Encoding) -> SegmentQueries:
        """The decoder's input. `video` is each sentence's own, with arrays [S, P, ...]."""
        raise NotImplementedError

    def __call__(self, decoded: Decoded) -> Proposals:
        raise NotImplementedError

    @staticmethod
    def loss(proposals: Proposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        raise NotImplementedError

    @staticmethod
    def rank(ensemble: Sequence[Proposals], evidence_weights: Sequence[Array | float]) -> Ranking:
        """Each sentence's best spans, from the proposals of one model or of several."""
        raise NotImplementedError


def boundary_cost(spans: Array, truth: Array, config: LossConfig) -> Array:
    """Eq. 22 without its confidence: [..., 2] x [..., 2] -> [...]."""
    cost = config.l1_weight * jnp.abs(spans - truth).sum(-1)
    if config.boundary:
        cost += config.iou_weight * (1 - generalized_iou(spans, truth))
    return cost


def ensemble_mean(arrays: Sequence[Array | float]) -> Array:
    return jnp.stack(arrays).mean(0)


def coverage(spans: Array, scores: Array, row_mask: Array) -> Array:
    """A relevance [S, T] for heads that have none: the best score of a span over each row."""
    times = ((jnp.arange(row_mask.shape[1]) + 0.5) / row_mask.sum(-1, keepdims=True))[:, None]
    covers = (spans[..., :1] <= times) & (times < spans[..., 1:])
    return (covers * scores[..., None]).max(1)
