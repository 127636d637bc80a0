"""Grounding as a task for the training loop."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from hlgt_jax import spans
from hlgt_jax.calibration import CALIBRATION, calibrate, uncalibrated
from hlgt_jax.config import Config
from hlgt_jax.heads import Slots
from hlgt_jax.inputs import Pack
from hlgt_jax.losses import losses
from hlgt_jax.model import HLGT, Output
from whenwhat_core.nn.layers import compute_dtype
from whenwhat_core.training.task import Loss, Params

RETURNED_SPANS = 10


class Ranking(NamedTuple):
    spans: Array  # [S, K, 2] best first
    scores: Array  # [S, K]; 0 where there was no further span to give
    relevance: Array  # [S, T] from 0 to 1, for each row
    presence: Array  # [S] the probability that the sentence happens in the video at all


@dataclasses.dataclass(frozen=True)
class GroundingTask:
    config: Config
    vocabulary_size: int

    # Three thresholds are steadier than one, and suit both short and long moments.
    headline: ClassVar[tuple[str, ...]] = ("R1@0.3", "R1@0.5", "R1@0.7")
    memory_settings: ClassVar[tuple[str, ...]] = ("pack.rows", "model.max_rows", "model.width")

    @property
    def model(self) -> HLGT:
        dtype = compute_dtype(self.config.train.precision)
        return HLGT(self.config.model, self.vocabulary_size, dtype)

    def init(self, key: Array, example: Pack, pretrained: dict[str, Params]) -> Params:
        return self.model.init(key, example.videos, example.sentences) | uncalibrated() | pretrained

    def loss(self, params: Params, example: Pack, key: Array) -> Loss:
        output = self.model.apply(params, example.videos, example.sentences, rngs={"dropout": key})
        terms = losses(output, example, self.config.loss)
        labelled = (example.truth[..., 1] > example.truth[..., 0]).any(-1)
        sums = {name: jnp.where(labelled, term, 0).sum() for name, term in terms.items()}
        return Loss(sums, labelled.sum())

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Pack) -> Ranking:
        def predict_pack(pack: Pack) -> Ranking:
            outputs = [
                task.model.apply(params, pack.videos, pack.sentences)
                for task, params in zip(tasks, weights, strict=True)
            ]
            return cls.rank(tasks, weights, outputs, pack.sentences.video)

        return jax.vmap(predict_pack)(batch)

    @classmethod
    def rank(
        cls, tasks: Sequence[Self], weights: Sequence[Params], outputs: Sequence[Output], own: Array
    ) -> Ranking:
        """Each sentence's best spans in its `own` video [S], from one model or from several."""
        if isinstance(outputs[0].proposals, Slots):
            ranking = _pooled_slots(outputs)
        else:
            trusts = [
                task.config.model.evidence_weight * params[CALIBRATION]["trust"]
                for task, params in zip(tasks, weights, strict=True)
            ]
            ranking = _shared_belief(outputs, trusts, own)
        lines = jax.tree.map(
            lambda *each: _mean(each), *(params[CALIBRATION] for params in weights)
        )
        scores, presence = calibrate(ranking.scores, ranking.presence, lines)
        return ranking._replace(scores=scores, presence=presence)


def _mean(arrays: Iterable[Any]) -> Array:
    return jnp.stack(list(arrays)).mean(0)


def _pooled_slots(outputs: Sequence[Output]) -> Ranking:
    slots = jax.tree.map(
        lambda *each: jnp.concatenate(each, axis=1), *(o.proposals for o in outputs)
    )
    confidences = jnp.where(slots.mask, jax.nn.sigmoid(slots.logits), 0)
    scores, order = jax.lax.top_k(confidences, min(RETURNED_SPANS, confidences.shape[1]))
    best, mask = jnp.take_along_axis(slots.spans, order[..., None], axis=1), outputs[0].video.mask
    times = ((jnp.arange(mask.shape[1]) + 0.5) / mask.sum(-1, keepdims=True))[:, None]
    covers = (best[..., :1] <= times) & (times < best[..., 1:])
    return Ranking(best, scores, (covers * scores[..., None]).max(1), scores[:, 0])


def _shared_belief(outputs: Sequence[Any], evidence_weights: list[Any], own: Array) -> Ranking:
    proposals = [output.proposals for output in outputs]
    logits = _mean(
        p.prior + w * p.evidence for p, w in zip(proposals, evidence_weights, strict=True)
    )
    blind = _mean(evidence_weights) == 0
    # Refinement looks at the video too, so a video-blind model goes without.
    refined = _mean(jnp.where(blind, p.grid, p.spans) for p in proposals).clip(0, 1)
    best, scores = jax.vmap(functools.partial(spans.choose, count=RETURNED_SPANS))(refined, logits)
    relevance = _mean(jax.nn.sigmoid(each.relevance) for each in proposals)
    presence = _mean(output.presence for output in outputs)[jnp.arange(len(own)), own]
    return Ranking(best, scores, relevance, jax.nn.sigmoid(presence))
