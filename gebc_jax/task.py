"""Captioning as a task for the training loop."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gebc_jax.config import Config
from gebc_jax.consensus import MARGIN, WORDING, Wording, choose
from gebc_jax.decoding import Decoded, Member, candidates
from gebc_jax.inputs import Example, Windows
from gebc_jax.losses import loss, squared_span_weights
from gebc_jax.memory import MEMORY, Memory
from gebc_jax.model import DualStreamTransformer, pooled_kinds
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
    def model(self) -> DualStreamTransformer:
        config, vectors = self.config, self.vocabulary.vectors
        pooled = pooled_kinds(config.model, config.data.feature_kinds())
        return DualStreamTransformer(
            config.model,
            vocabulary_size=len(self.vocabulary),
            word_width=min(config.model.width, 300) if vectors is None else vectors.shape[1],
            kinds=tuple(config.data.feature_kinds()),
            dtype=compute_dtype(config.train.precision),
            whitened=()
            if config.data.text_only
            else tuple(k for k in pooled if k not in self.backbones),
        )

    def _with_features(self, params: Params, windows: Windows, key: Array | None = None) -> Windows:
        """Runs any fine-tuned backbones on their pictures, or reads frames through the memory.

        With a `key`, that is for training.
        """
        frames = dict(windows.frames)
        if self.config.data.text_only:
            memory, own = Memory(**params[MEMORY]), frames["features"]
            frames["features"] = memory.recall(own) if key is None else memory.blurred(own, key)
        for kind, backbone in self.backbones.items():
            pixels, module = frames[kind].features, backbone.module(self.model.dtype, remat=True)
            features = module.apply(params[BACKBONES][kind], pixels.reshape(-1, *pixels.shape[2:]))
            frames[kind] = frames[kind]._replace(features=features.reshape(*pixels.shape[:2], -1))
        return windows._replace(frames=frames)

    def init(self, key: Array, example: Example, pretrained: Params) -> Params:
        windows, captions = jax.tree.map(lambda x: x[None], example)
        params = dict(self.model.init(key, self._with_features(pretrained, windows), captions))
        if self.vocabulary.vectors is not None:
            # Words with no vector, such as the markers /0 and /1, keep their random one.
            vectors = np.pad(self.vocabulary.vectors.astype(np.float32), ((0, 3), (0, 0)))
            table = params["params"]["embed_words"]
            table["embedding"] = jnp.where(
                vectors.any(-1, keepdims=True), vectors, table["embedding"]
            )
        if self.config.decode.consensus:  # until `pretrained` has the training captions' own
            params[WORDING] = Wording(jnp.ones((3, len(self.vocabulary))), jnp.ones(()))._asdict()
        return params | pretrained

    def loss(self, params: Params, example: Example, key: Array) -> Loss:
        windows, captions = jax.tree.map(lambda x: x[None], example)
        windows = self._with_features(params, windows, jax.random.fold_in(key, 1))
        logits = self.model.apply(params, windows, captions, rngs={"dropout": key})
        count = ((captions.position == 0) & (captions.words != PADDING)).sum()
        sums = loss(logits, captions.words, self.config.loss)
        if self.config.model.pooled:
            sums["loss"] += count * self.config.loss.ridge * squared_span_weights(params["params"])
        return Loss(sums, count)

    @classmethod
    def predict(cls, tasks: Sequence[Self], weights: Sequence[Params], batch: Example) -> Decoded:
        ensemble = [
            Member(task.model, params, task._with_features(params, batch.windows), task.config.loss)
            for task, params in zip(tasks, weights, strict=True)
        ]
        config, first, windows = tasks[0].config, weights[0], batch.windows
        bonus = None
        if config.data.text_only:
            bonus = Memory(**first[MEMORY]).word_bonus(windows.frames["features"], windows.fields)
        found = candidates(
            ensemble,
            beam=config.decode.beam,
            steps=config.data.max_words,
            no_repeat=config.decode.no_repeat,
            margin=MARGIN if config.decode.consensus else 0.0,
            bonus=bonus,
        )
        if not config.decode.consensus:
            return found.best()
        return choose(found, windows.fields, Wording(**first[WORDING]))
