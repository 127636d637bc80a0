"""Captioning as a task for the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gebc_jax.config import Config
from gebc_jax.decoding import Decoded, beam_search
from gebc_jax.inputs import Example, Windows
from gebc_jax.losses import losses, next_word
from gebc_jax.model import Cache, DualStreamTransformer
from input_pipeline.text.vocabulary import PADDING, Vocabulary
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.nn.layers import compute_dtype
from whenwhat_core.training.task import BACKBONES, Loss, Params


@dataclasses.dataclass(frozen=True, eq=False)
class CaptioningTask:
    config: Config
    vocabulary: Vocabulary
    backbones: dict[str, Backbone] = dataclasses.field(default_factory=dict)  # fine-tuned, by kind

    headline: ClassVar[tuple[str, ...]] = ("CIDEr", "ROUGE_L")
    memory_settings: ClassVar[tuple[str, ...]] = ("window.frames", "decode.beam", "model.width")

    @property
    def model(self) -> DualStreamTransformer:
        config, vectors = self.config, self.vocabulary.vectors
        return DualStreamTransformer(
            config.model,
            vocabulary_size=len(self.vocabulary),
            word_width=min(config.model.width, 300) if vectors is None else vectors.shape[1],
            kinds=tuple(config.data.feature_kinds()),
            dtype=compute_dtype(config.train.precision),
        )

    def _with_features(self, params: Params, windows: Windows) -> Windows:
        """Runs the fine-tuned backbones, if any, on their pictures."""
        frames = dict(windows.frames)
        for kind, backbone in self.backbones.items():
            pixels, module = frames[kind].features, backbone.module(self.model.dtype, remat=True)
            features = module.apply(params[BACKBONES][kind], pixels.reshape(-1, *pixels.shape[2:]))
            frames[kind] = frames[kind]._replace(features=features.reshape(*pixels.shape[:2], -1))
        return windows._replace(frames=frames)

    def init(self, key: Array, example: Example, pretrained: dict[str, Params]) -> Params:
        windows, captions, _ = jax.tree.map(lambda x: x[None], example)
        params = self.model.init(key, self._with_features(pretrained, windows), captions)
        if self.vocabulary.vectors is not None:
            # Words with no vector, such as the markers /0 and /1, keep their random one.
            vectors = np.pad(self.vocabulary.vectors.astype(np.float32), ((0, 3), (0, 0)))
            table = params["params"]["embed_words"]
            table["embedding"] = jnp.where(
                vectors.any(-1, keepdims=True), vectors, table["embedding"]
            )
        return params | pretrained

    def loss(self, params: Params, example: Example, key: Array) -> Loss:
        windows, captions, room = jax.tree.map(lambda x: x[None], example)
        windows = self._with_features(params, windows)
        logits = self.model.apply(params, windows, captions, room, rngs={"dropout": key})
        return Loss(losses(logits, captions, self.config.loss), (captions[..., 0] != PADDING).sum())

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example) -> Decoded:
        """Several models are Section 2.3's ensemble: their probabilities are averaged each step."""
        config, windows = tasks[0].config, batch.windows
        beam, steps = config.decode.beam, config.data.max_words
        rows = windows.fields.shape[1] * beam

        def step_all(
            caches: list[Cache], words: Array, step: Array, visible: Array
        ) -> tuple[Array, list[Cache]]:
            probabilities, updated = [], []
            for task, params, cache in zip(tasks, weights, caches, strict=True):
                logits, cache = task.model.apply(
                    params, cache, words, step[None], visible, step * rows, method="extend"
                )
                probabilities.append(next_word(logits, task.config.loss))
                updated.append(cache)
            return jnp.stack(probabilities).mean(0), updated

        caches = [
            task.model.apply(
                params, task._with_features(params, windows), steps * rows, method="prefix"
            )
            for task, params in zip(tasks, weights, strict=True)
        ]
        starts, wanted = len(tasks[0].vocabulary) + windows.fields, windows.label[:, 0] != PADDING
        return beam_search(step_all, caches, starts, wanted, beam=beam, steps=steps)
