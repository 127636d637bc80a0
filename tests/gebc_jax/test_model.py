import dataclasses
import functools
import itertools

import chex
import jax
import numpy as np
import optax
import pytest

from gebc_jax.config import CaptionDataConfig, Config, DecodeConfig, LossConfig, ModelConfig
from gebc_jax.decoding import beam_search
from gebc_jax.inputs import END, Captions, Example, Frames, Windows
from gebc_jax.training.task import CaptioningTask
from input_pipeline.text.vocabulary import Vocabulary
from tests.gebc_jax import reference
from tests.support.reference_layers import float64, random_like, softmax
from whenwhat_core.config import TrainConfig
from whenwhat_core.cpu.compiler import jit_for_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Trainer

VOCABULARY = Vocabulary(["<padding>", "<unknown>", "<end>", "a", "b"])
CONFIG = Config(
    data=CaptionDataConfig(features="a", motion="m", regions="r", max_words=3),
    model=ModelConfig(width=8, heads=2, layers=2, dropout=0, label_dropout=0),
    loss=LossConfig(local_weight=0.3, global_weight=0.7),
)
TASK = CaptioningTask(CONFIG, VOCABULARY)


def make_batch():
    """Four windows. The second has no regions, and the third no label."""
    rng, frames = np.random.default_rng(0), {}
    for kind, shape in {"features": (3, 4), "motion": (2, 5), "regions": (2, 3, 6)}.items():
        mask = np.arange(shape[0]) < np.array([3, 2, 1, 2])[:, None]
        times = rng.normal(size=mask.shape).astype(np.float32)
        frames[kind] = Frames(rng.normal(size=(4, *shape)).astype(np.float16), times, mask)
    frames["regions"].features[1] = frames["regions"].features[0, 1, 2] = 0
    windows = Windows(
        frames, np.array([[3, 4], [4, 0], [1, 0], [3, 3]]), np.tile([0, 1, 2], (4, 1))
    )
    captions = np.array([[3, 4, END], [4, END, 0], [3, END, 0]])
    captions = np.array([rng.permutation(captions) for _ in range(4)])
    return Example(windows, Captions.pack(captions, 8)), captions


BATCH, CAPTIONS = make_batch()


def window(index):
    return jax.tree.map(lambda x: x[index], BATCH)


@functools.cache
def weights(seed=0, task=TASK):
    return random_like(jax.eval_shape(task.init, jax.random.key(0), window(0), {}), seed)


def reference_logits(params, index, field, words, task=TASK):
    own, frames = window(index).windows, {}
    for kind in task.config.data.feature_kinds():
        features, times, mask = own.frames[kind]
        tokens = float64(features[mask]).reshape(mask.sum(), -1, features.shape[-1])
        real = tokens.any(-1)
        frames[kind] = (
            tokens[real],
            np.broadcast_to(float64(times[mask])[:, None], real.shape)[real],
        )
    label, start = own.label[own.label > 0], len(VOCABULARY) + field
    if task.config.model.pooled:
        return reference.pooled_logits(
            float64(params), task.config.model, frames, label, [start, *words], field
        )
    return reference.logits(
        float64(params["params"]), task.config.model, frames, label, [start, *words]
    )


def next_word(models, index, field, words):
    """Averaged over the models, each by a full pass."""
    streams = [softmax(reference_logits(p, index, field, words)[:, -1]) for p in models]
    return np.mean([0.3 * local + 0.7 * global_ for local, global_ in streams], axis=0)


@functools.cache
def decoded(seeds=(0,), beam=1):
    task = CaptioningTask(dataclasses.replace(CONFIG, decode=DecodeConfig(beam=beam)), VOCABULARY)
    predict = jax.jit(functools.partial(task.predict, [task] * len(seeds)))
    return jax.device_get(predict([weights(seed) for seed in seeds], BATCH))


@pytest.mark.parametrize(
    ("left_out", "pooled"),
    [((), False), (("motion",), False), (("features", "motion", "regions"), False), ((), True)],
    ids=str,
)
def test_the_equations_equal_float64_numpy(left_out, pooled):
    config = dataclasses.replace(
        CONFIG,
        data=dataclasses.replace(CONFIG.data, **dict.fromkeys(left_out, "")),
        model=dataclasses.replace(CONFIG.model, pooled=pooled),
        loss=dataclasses.replace(CONFIG.loss, ridge=0.01),
    )
    task = CaptioningTask(config, VOCABULARY)
    params, keys = weights(0, task), jax.random.split(jax.random.key(0), 4)
    logits = jax.jit(task.model.apply)(params, *BATCH)
    loss = jax.jit(jax.vmap(task.loss, (None, 0, 0)))(params, BATCH, keys)
    expected = np.zeros(4)
    for index, field in np.ndindex(4, 3):
        caption = np.trim_zeros(CAPTIONS[index, field])
        truth = reference_logits(params, index, field, caption[:-1], task)
        own = (BATCH.captions.caption[index] == field) & (BATCH.captions.words[index] > 0)
        chex.assert_trees_all_close(logits[:, index][:, own], truth, atol=1e-4)
        expected[index] += reference.loss(truth, caption, CONFIG.loss)
    if pooled:
        expected += 3 * 0.01 * reference.ridge_penalty(float64(params["params"]))
    chex.assert_trees_all_close(loss.sums["loss"], expected, rtol=1e-5)
    assert loss.items.tolist() == [3] * 4


def test_no_word_influences_an_earlier_one_another_caption_or_the_prefix():
    captions = np.tile([3, 4, END], (4, 3, 1))
    changed = captions.copy()
    changed[:, 1, 1] = 3  # read at position 2
    apply = jax.jit(TASK.model.apply)
    before, after = (apply(weights(), BATCH.windows, Captions.pack(c)) for c in (captions, changed))
    differs = np.asarray(before != after).any((1, 3))
    assert differs.tolist() == [[0, 0, 0, 0, 0, 1, 0, 0, 0]] * 2

    @jax.jit
    def caches(params):
        cache = TASK.model.apply(params, BATCH.windows, 1, method="prefix")
        words, visible = np.full((4, 1), 3), np.ones((4, 1, 1), bool)
        return cache, TASK.model.apply(
            params, cache, words, np.zeros((1, 1)), visible, 0, method="extend"
        )[1]

    prefixes = [
        jax.tree.map(lambda x: x[:, :, :-1], c.layers) for c in jax.device_get(caches(weights()))
    ]
    chex.assert_trees_all_equal(*prefixes)


@pytest.mark.parametrize("seeds", [(0,), (0, 1)], ids=["one model", "ensemble"])
def test_cached_decoding_with_a_beam_of_one_equals_greedy_full_recomputation(seeds):
    result = decoded(seeds)
    for index, field in np.ndindex(4, 3):
        words, score = [], 0.0
        while len(words) < 3 and END not in words:
            probabilities = next_word([weights(seed) for seed in seeds], index, field, words)
            first = END if words else END + 1
            words.append(first + probabilities[first:].argmax())
            score += np.log(probabilities[words[-1]])
        assert np.trim_zeros(result.words[index, field]).tolist() == words
        assert result.log_probability[index, field] == pytest.approx(score, abs=1e-4)


def test_a_wide_beam_equals_exhaustive_search():
    result = decoded(beam=6)
    captions = [[a, END] for a in (3, 4)] + [
        *map(list, itertools.product((3, 4), (3, 4), (END, 3, 4)))
    ]
    for index, field in np.ndindex(4, 3):
        step = functools.cache(functools.partial(next_word, [weights()], index, field))
        scores = [sum(np.log(step(tuple(c[:n]))[c[n]]) for n in range(len(c))) for c in captions]
        assert np.trim_zeros(result.words[index, field]).tolist() == captions[np.argmax(scores)]
        assert result.log_probability[index, field] == pytest.approx(max(scores), abs=1e-4)
    assert (result.words != decoded().words).any()


def test_the_speed_ups_for_a_cpu_change_no_caption():
    fast = jit_for_cpu(functools.partial(TASK.predict, [TASK]))([weights()], BATCH)
    chex.assert_trees_all_close(fast, decoded(), atol=1e-5)


def test_a_pooled_model_decodes_with_the_probabilities_that_it_is_trained_on():
    model = dataclasses.replace(CONFIG.model, layers=1, pooled=True)
    config = dataclasses.replace(CONFIG, model=model, decode=DecodeConfig(beam=2))
    params = weights(0, task := CaptioningTask(config, VOCABULARY))
    found = jax.device_get(jax.jit(functools.partial(task.predict, [task]))([params], BATCH))
    captions = Captions.pack(found.words)
    streams = softmax(float64(jax.jit(task.model.apply)(params, BATCH.windows, captions)))
    chosen = np.take_along_axis(0.3 * streams[0] + 0.7 * streams[1], captions.words[..., None], -1)
    logs = np.log(chosen) * (captions.words > 0)[..., None] * np.eye(3)[captions.caption]
    chex.assert_trees_all_close(found.log_probability, logs.sum(1), atol=1e-4)


def test_captions_are_packed_end_to_end():
    packed = Captions.pack(np.array([[[3, 4, END], [5, END, 0]], [[0, 0, 0], [6, END, 0]]]))
    assert packed.words.tolist() == [[3, 4, END, 5, END], [6, END, 0, 0, 0]]
    assert packed.caption.tolist() == [[0, 0, 0, 1, 1], [1, 1, 0, 0, 0]]
    assert packed.position.tolist() == [[0, 1, 2, 0, 1], [0, 1, 0, 0, 0]]


def test_an_ensemble_of_copies_equals_one_model():
    chex.assert_trees_all_close(decoded((0, 0)), decoded(), atol=1e-6)


def test_decoding_stops_when_all_wanted_rows_have_ended():
    calls = []

    def model(cache, words, step, visible):
        jax.debug.callback(calls.append, step)
        ending = jax.numpy.array([1, 2, 99])[:, None] <= step
        return jax.nn.one_hot(jax.numpy.where(ending, END, 3), 5), cache

    starts, wanted = np.full((3, 1), 5), np.array([True, True, False])
    result = jax.jit(lambda: beam_search(model, (), starts, wanted, beam=1, steps=5))()
    assert result.words[:2, 0].tolist() == [[3, END, 0, 0, 0], [3, 3, END, 0, 0]]
    assert len(calls) == 3


def test_one_device_equals_four_and_every_parameter_moves():
    model = dataclasses.replace(CONFIG.model, layers=1, dropout=0.2, label_dropout=0.3)
    task = CaptioningTask(dataclasses.replace(CONFIG, model=model), VOCABULARY)
    params, results = weights(0, task), []
    trainer = Trainer(
        task, TrainConfig(optimizer=optax.sgd(0.01), ema=0, clip_norm=1e9), 0, 1, params
    )
    for count in (1, 4):
        replicas = Replicas(devices=jax.devices()[:count])
        step = replicas.map_step(trainer.step)
        state, outcome = step(replicas.place(trainer.init()), replicas.put(BATCH))
        results.append((trainer.weights(state), jax.device_get(outcome.loss)))
    chex.assert_tree_all_finite(results)
    chex.assert_trees_all_close(*results, rtol=1e-5, atol=1e-6)
    assert jax.tree.all(jax.tree.map(lambda a, b: (a != b).any(), params, results[0][0]))
