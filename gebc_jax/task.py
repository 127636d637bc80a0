"""Captioning as a task for the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gebc_jax.config import Config
from gebc_jax.decoding import Decoded, Member, decode
from gebc_jax.inputs import Example, Windows
from gebc_jax.losses import loss
from gebc_jax.model import DualStreamTransformer
from input_pipeline.text.vocabulary import Vocabulary
from whenwhat_core.backbones.base import Backbone
from whenwhat_core.nn.layers import compute_dtype
from whenwhat_core.nn.tokens import PADDING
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

    def init(self, key: Array, example: Example, pretrained: Params) -> Params:
        windows, captions = jax.tree.map(lambda x: x[None], example)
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
        windows, captions = jax.tree.map(lambda x: x[None], example)
        windows = self._with_features(params, windows)
        logits = self.model.apply(params, windows, captions, rngs={"dropout": key})
        count = ((captions.position == 0) & (captions.words != PADDING)).sum()
        return Loss(loss(logits, captions.words, self.config.loss), count)

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example) -> Decoded:
        ensemble = [
            Member(task.model, params, task._with_features(params, batch.windows), task.config.loss)
            for task, params in zip(tasks, weights, strict=True)
        ]
        config = tasks[0].config
        return decode(ensemble, beam=config.decode.beam, steps=config.data.max_words)
