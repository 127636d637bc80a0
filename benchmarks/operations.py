"""The operations that a batch needs: matrix products only, with no padding and no repeated work.

A product of m by k and k by n is m x k x n multiply-adds, and a multiply-add is two operations.
Training needs three times as many, less the gradients of inputs that nothing learns from.
"""

import math
from typing import Any

import jax.extend
import numpy as np

from gebc_jax.inputs import Example
from hlgt_jax.heads.anchored import anchors
from hlgt_jax.inputs import Pack
from hlgt_jax.model_config import ModelConfig
from input_pipeline.experiment import Experiment


def traced(jaxpr: jax.extend.core.Jaxpr) -> int:
    """The operations of a program's products, padding included. A loop's body counts once."""
    total = sum(map(traced, jax.extend.core.subjaxprs(jaxpr)))
    equation: Any
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            left, out = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
            inner = math.prod(left[axis] for axis in equation.params["dimension_numbers"][0][0])
            total += 2 * math.prod(out) * inner
        elif equation.primitive.name == "conv_general_dilated":
            kernel, out = equation.invars[1].aval.shape, equation.outvars[0].aval.shape
            outputs = kernel[equation.params["dimension_numbers"].rhs_spec[0]]
            total += 2 * math.prod(out) * math.prod(kernel) // outputs
    return total


def _encoder(length: int, window: int, stride: int, model: ModelConfig) -> tuple[int, int]:
    """The multiply-adds for one chapter or sentence, and the length of its memory."""
    d, ffn = model.width, 2 * model.expansion
    parts = max(math.ceil((length - window) / stride), 0) + 1
    sizes = [min(window, length - part * stride) for part in range(parts)]
    temporal = sum((1 + ffn + 2) * n * d * d + 2 * n * n * d for n in [length, *sizes])
    temporal += 3 * length * d * d  # the queries, keys and values serve both levels
    local = (4 + ffn) * parts * d * d + 2 * parts * parts * d
    whole = (2 + ffn + 2 * parts) * d * d + 2 * parts * d
    return temporal + local + whole, 2 + length + parts


def grounding(experiment: Experiment, packs: list[Pack], training: bool) -> float:
    """For packs in which each video need be encoded once. One layer of each kind is assumed."""
    model, inputs, total = experiment.config.model, 0, 0
    d, dense = model.width, model.queries == "dense"
    slots = len(anchors(model)) if model.queries == "anchored" else model.slots
    total += 0 if dense else slots * (6 * d * d + 2 * slots * d)
    seen: set[bytes] = set()
    for pack in packs:
        chapters = [
            [
                (n, *_encoder(n, model.clip_length, model.clip_stride, model))
                for n in np.diff([*range(0, rows, model.chapter), rows]).tolist()
            ]
            for rows in pack.videos.lengths.tolist()
        ]
        for own, features in zip(chapters, pack.videos.features, strict=True):
            if (video := features[0].tobytes()) not in seen:
                seen.add(video)
                inputs += sum(n for n, _, _ in own) * pack.videos.features.shape[-1] * d
                total += sum(cost + 2 * memory * d * d for _, cost, memory in own)
        for words, slot in zip(pack.sentences.lengths.tolist(), pack.sentences.video, strict=True):
            if not words:
                continue
            cost, told = _encoder(words, model.phrase_length, model.phrase_stride, model)
            inputs += 6 * words * pack.sentences.words.shape[-1] * d
            total += cost + 2 * told * d * d
            for rows, _, memory in chapters[slot]:
                queries = rows if dense else slots
                # Six projections are of the queries alone. Unless dense, all sentences share those.
                total += queries * (2 + 2 * model.expansion + (6 + 4 if dense else 1)) * d * d
                total += 2 * queries * (queries * dense + memory + told) * d
    return 2.0 * (2 * inputs + 3 * total if training else inputs + total)


def captioning(experiment: Experiment, windows: list[Example], training: bool) -> float:
    """Decoding is counted for `data.max_words` steps, which an untrained model always takes."""
    config: Any = experiment.config
    d, layers, inputs, total = config.model.width, config.model.layers, 0, 0
    block = (4 + 2 * config.model.expansion) * d * d
    vectors = experiment.vocabulary.vectors
    word_width = min(d, 300) if vectors is None else vectors.shape[1]
    for window, captions in windows:
        label = np.count_nonzero(window.label)
        prefix = 2 * label  # over both streams
        for name, frames in window.frames.items():
            tokens = frames.mask.sum() * max(experiment.recipes[name].regions, 1)
            inputs += tokens * frames.features.shape[-1] * d
            prefix += tokens
        if not label:
            continue
        # In the last layer, nothing reads what the prefix takes from the other stream.
        total += prefix * ((2 * layers - 1) * block + 2 * d * d) + label * word_width * d
        total += 2 * (layers - 1) * prefix * prefix * d
        lengths = (
            np.bincount(captions.caption[captions.words > 0]).tolist()
            if captions and training
            else [config.data.max_words] * len(window.fields) * config.decode.beam
        )
        for words in lengths:
            total += words * (
                word_width * d + 4 * layers * block + 2 * d * len(experiment.vocabulary)
            )
            total += 4 * layers * words * (prefix + words) * d
    return 2.0 * (2 * inputs + 3 * total if training else inputs + total)
