"""Grounding as a task for the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import flax.linen as nn
import jax
from jax import Array

from hlgt_jax.config import Config
from hlgt_jax.heads import head_for
from hlgt_jax.heads.base import Ranking, SpanDistribution, ensemble_mean
from hlgt_jax.heads.dense import DenseHead
from hlgt_jax.heads.matching import Formula
from hlgt_jax.inputs import Pack, Sentences
from hlgt_jax.losses import loss
from hlgt_jax.model import HLGT, EncodedVideos, Output, join_chapters
from hlgt_jax.training.calibration import CALIBRATION, EVIDENCE_FACTOR, calibrate, uncalibrated
from whenwhat_core.nn.precision import compute_dtype
from whenwhat_core.training.task import Loss, Params


@dataclasses.dataclass(frozen=True)
class GroundingTask:
    config: Config
    vocabulary_size: int

    # Three thresholds are steadier than one, and suit both short and long moments.
    headline: ClassVar[tuple[str, ...]] = ("R1@0.3", "R1@0.5", "R1@0.7")
    memory_settings: ClassVar[tuple[str, ...]] = ("pack.rows", "model.max_rows", "model.width")

    @property
    def model(self) -> nn.Module:
        dtype = compute_dtype(self.config.train.precision)
        if self.config.model.queries == "formula":
            return Formula(dtype)
        return HLGT(self.config.model, self.vocabulary_size, dtype)

    def init(self, key: Array, example: Pack, pretrained: Params) -> Params:
        return self.model.init(key, example.videos, example.sentences) | uncalibrated() | pretrained

    def loss(self, params: Params, example: Pack, key: Array) -> Loss:
        output = self.model.apply(params, example.videos, example.sentences, rngs={"dropout": key})
        terms = loss(output, example, self.config.model, self.config.loss)
        sums = {name: term.sum() for name, term in terms.items()}
        return Loss(sums, example.truth_mask.any(-1).sum())

    def evidence_weight(self, params: Params) -> Array:
        return self.config.model.evidence_weight * params[CALIBRATION][EVIDENCE_FACTOR]

    def distribution(self, params: Params, output: Output) -> SpanDistribution:
        return head_for(self.config.model).distribution(
            [output.proposals], [self.evidence_weight(params)]
        )

    @property
    def has_presence_vectors(self) -> bool:
        """Whether presence is a soft maximum of `row_vectors` times `sentence_vectors`."""
        return issubclass(head_for(self.config.model), DenseHead)

    def row_vectors(self, params: Params, videos: EncodedVideos) -> Array:
        """[V, T, D], for a dense head."""
        tokens = join_chapters(videos.chapters.tokens)
        return self.model.bind(params).head.row_vectors(tokens, videos.summaries)

    def sentence_vectors(self, params: Params, sentences: Sentences) -> Array:
        """[S, D], for a dense head."""
        model = self.model.bind(params)
        pooled = model.encode_sentences(sentences)[1].pooled
        return model.head.sentence_vectors(pooled.reshape(len(pooled), -1))

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Pack) -> Ranking:
        def predict_pack(pack: Pack) -> Ranking:
            outputs = [
                task.model.apply(params, pack.videos, pack.sentences)
                for task, params in zip(tasks, weights, strict=True)
            ]
            return cls.rank(tasks, weights, outputs)

        return jax.vmap(predict_pack)(batch)

    @classmethod
    def rank(
        cls, tasks: Sequence[Self], weights: Sequence[Params], outputs: Sequence[Output]
    ) -> Ranking:
        """Each sentence's best spans with calibrated scores, from one model or from several."""
        fits = [params[CALIBRATION] for params in weights]
        evidence_weights = [t.evidence_weight(w) for t, w in zip(tasks, weights, strict=True)]
        proposals = [output.proposals for output in outputs]
        ranking = head_for(tasks[0].config.model).rank(proposals, evidence_weights)
        mean_fit = jax.tree.map(lambda *each: ensemble_mean(each), *fits)
        scores, presence = calibrate(ranking.scores, ranking.presence, mean_fit)
        return ranking._replace(scores=scores, presence=presence)
