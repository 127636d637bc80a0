"""What a head is: it makes the segment queries, and turns the decoder's output into spans."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from hlgt_jax.decoder import SegmentQueries
from hlgt_jax.encoder import Encoding
from hlgt_jax.heads.spans import generalized_iou
from hlgt_jax.inputs import Pack, Sentences
from hlgt_jax.model_config import LossConfig, ModelConfig
from whenwhat_core.nn.layers import BlockConfig

RETURNED_SPANS = 10


class Context(NamedTuple):
    """What a head can read, besides the decoder's output."""

    words: Array  # [S, N, E] the sentences' word vectors
    inputs: Sentences
    sentence: Encoding  # [S, ...]
    video: Encoding  # [S, P, ...] each sentence's own, by chapter
    videos: Encoding  # [V, ...] all of them, with their chapters end to end
    own: Array  # [S] which of those each sentence is about
    seconds: Array  # [V]
    summaries: chex.ArrayTree  # [V, ...] from `Head.summarize`

    @property
    def sentence_vector(self) -> Array:
        """Eq. 13: [S, 2 x D]."""
        return self.sentence.pooled.reshape(len(self.own), -1)


class LossTerm(NamedTuple):
    values: Array  # [S]
    weight: float


class Ranking(NamedTuple):
    spans: Array  # [S, K, 2] best first
    scores: Array  # [S, K]; 0 where there was no further span to give
    relevance: Array  # [S, T] from 0 to 1, for each row
    presence: Array  # [S] the probability that the sentence happens in the video at all


class SpanDistribution(NamedTuple):
    """For each sentence, a softmax over spans."""

    spans: Array  # [S, C, 2]
    logits: Array  # [S, C]


class Head[Proposals](nn.Module):
    config: ModelConfig
    block: BlockConfig

    # Whether it works on videos of several chapters. If not, `model.max_rows` must shorten them.
    any_length: ClassVar[bool] = False

    def summarize(self, features: Array, mask: Array) -> chex.ArrayTree:
        """Anything that the head needs from the raw features [V, T, F]. It runs once a video."""
        return None

    def queries(self, context: Context) -> SegmentQueries:
        """The decoder's input."""
        raise NotImplementedError

    def __call__(self, decoded: Array, mask: Array, context: Context) -> Proposals:
        """From the decoder's output [S, M, D] and its mask, with the chapters end to end."""
        raise NotImplementedError

    @staticmethod
    def loss(proposals: Proposals, pack: Pack, config: LossConfig) -> dict[str, LossTerm]:
        raise NotImplementedError

    @staticmethod
    def rank(ensemble: Sequence[Proposals], evidence_weights: Sequence[Array | float]) -> Ranking:
        """Each sentence's best spans, from the proposals of one model or of several."""
        raise NotImplementedError

    @classmethod
    def distribution(
        cls, ensemble: Sequence[Proposals], evidence_weights: Sequence[Array | float]
    ) -> SpanDistribution:
        """The distribution that `rank` chooses from. By default it has only the ranked spans."""
        ranking = cls.rank(ensemble, evidence_weights)
        return SpanDistribution(ranking.spans, jnp.log(ranking.scores.clip(1e-30)))


def boundary_cost(spans: Array, truth: Array, config: LossConfig) -> Array:
    """Eq. 22 without its confidence: [..., 2] x [..., 2] -> [...]."""
    start, end = (jnp.abs(spans[..., side] - truth[..., side]) for side in (0, 1))
    cost = config.l1_weight * (start + end)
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
