"""Captioning as a task for the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gebc_jax.config import Config
from gebc_jax.decoding import Decoded, Member, ensemble_candidates
from gebc_jax.extensions.consensus import MARGIN, WORD_STATISTICS, WordStatistics, choose
from gebc_jax.extensions.pooling import PooledTransformer, pooled_kinds
from gebc_jax.inputs import Example, Windows
from gebc_jax.losses import loss
from gebc_jax.model import DualStreamTransformer
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.nn.masking import PADDING
from whenwhat_core.nn.precision import compute_dtype
from whenwhat_core.training.task import BACKBONES, Loss, Params


@dataclasses.dataclass(frozen=True, eq=False)
class CaptioningTask:
    config: Config
    vocabulary: Vocabulary
    backbones: dict[str, Backbone] = dataclasses.field(default_factory=dict)  # fine-tuned, by kind

    headline: ClassVar[tuple[str, ...]] = ("CIDEr", "ROUGE_L")
    memory_settings: ClassVar[tuple[str, ...]] = ("window.frames", "decode.beam", "model.width")

    @property
    def whitened(self) -> tuple[str, ...]:
        """The pooled kinds of feature, except fine-tuned ones, whose statistics keep changing."""
        kinds = self.config.data.feature_kinds() if self.config.model.pooled else ()
        return tuple(kind for kind in pooled_kinds(kinds) if kind not in self.backbones)

    @property
    def model(self) -> DualStreamTransformer | PooledTransformer:
        config, vectors = self.config, self.vocabulary.vectors
        transformer = DualStreamTransformer(
            config.model,
            vocabulary_size=len(self.vocabulary),
            word_width=min(config.model.width, 300) if vectors is None else vectors.shape[1],
            kinds=tuple(config.data.feature_kinds()),
            dtype=compute_dtype(config.train.precision),
        )
        if config.model.pooled and pooled_kinds(transformer.kinds):
            return PooledTransformer(transformer, self.whitened)
        return transformer

    def model_inputs(self, params: Params, windows: Windows, key: Array | None = None) -> Windows:
        """Runs any fine-tuned backbones on their pictures. Only training gives a `key`."""
        frames, dtype = dict(windows.frames), compute_dtype(self.config.train.precision)
        for kind, backbone in self.backbones.items():
            pixels, module = frames[kind].features, backbone.module(dtype, remat=True)
            features = module.apply(params[BACKBONES][kind], pixels.reshape(-1, *pixels.shape[2:]))
            frames[kind] = frames[kind]._replace(features=features.reshape(*pixels.shape[:2], -1))
        return windows._replace(frames=frames)

    def word_bonus(self, params: Params, windows: Windows) -> Array | None:
        """What beam search adds to a caption's score for each word [B, C, U], if anything."""
        return None

    def init(self, key: Array, example: Example, pretrained: Params) -> Params:
        windows, captions = jax.tree.map(lambda x: x[None], example)
        params = dict(self.model.init(key, self.model_inputs(pretrained, windows), captions))
        if self.vocabulary.vectors is not None:
            # Words with no vector, such as the markers /0 and /1, keep their random one.
            vectors = np.pad(self.vocabulary.vectors.astype(np.float32), ((0, 3), (0, 0)))
            table = params["params"]["embed_words"]
            table["embedding"] = jnp.where(
                vectors.any(-1, keepdims=True), vectors, table["embedding"]
            )
        if self.config.decode.consensus:  # a placeholder, which `pretrained` replaces
            uniform = WordStatistics(jnp.ones((3, len(self.vocabulary))), jnp.ones(()))
            params[WORD_STATISTICS] = uniform._asdict()
        return params | pretrained

    def loss(self, params: Params, example: Example, key: Array) -> Loss:
        windows, captions = jax.tree.map(lambda x: x[None], example)
        windows = self.model_inputs(params, windows, jax.random.fold_in(key, 1))
        model = self.model
        logits = model.apply(params, windows, captions, rngs={"dropout": key})
        count = ((captions.position == 0) & (captions.words != PADDING)).sum()
        sums = loss(logits, captions.words, self.config.loss)
        if isinstance(model, PooledTransformer):
            penalty = model.apply(params, method="ridge_penalty")
            sums["loss"] += count * self.config.loss.ridge * penalty
        return Loss(sums, count)

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example) -> Decoded:
        ensemble = [
            Member(task.model, params, task.model_inputs(params, batch.windows), task.config.loss)
            for task, params in zip(tasks, weights, strict=True)
        ]
        config, first, windows = tasks[0].config, weights[0], batch.windows
        found = ensemble_candidates(
            ensemble,
            beam=config.decode.beam,
            steps=config.data.max_words,
            no_repeat=config.decode.no_repeat or 0,
            margin=MARGIN if config.decode.consensus else 0.0,
            bonus=tasks[0].word_bonus(first, windows),
        )
        if not config.decode.consensus:
            return found.best()
        return choose(found, windows.fields, WordStatistics(**first[WORD_STATISTICS]))
