import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlgt_jax.config import PAPER, Config
from hlgt_jax.inputs import Pack, Sentences, Videos
from hlgt_jax.losses import cycle_consistency, loss
from hlgt_jax.training.calibration import uncalibrated
from hlgt_jax.training.task import GroundingTask
from tests.hlgt_jax import reference
from tests.support.reference_layers import float64, random_like
from whenwhat_core.cpu.compiler import jit_for_cpu

RNG = np.random.default_rng(0)
ROWS = [RNG.normal(size=(rows, 5)).astype(np.float16) for rows in (11, 3, 1)]
SECONDS = [30.0, 4.0, 2.0]
VIDEO = [0, 1, 0, 2]
WORDS = [RNG.integers(1, 9, words) for words in (7, 1, 4, 5)]
TRUTH = np.array([[[0.2, 0.55]], [[0, 1]], [[0.6, 1]], [[0.1, 0.7]]], np.float32)
TINY = {"width": 8, "heads": 2, "clip_length": 4, "clip_stride": 2, "phrase_length": 2, "slots": 3}
TINY |= {"shortest_anchor": 0.3, "anchor_lengths": 3}


def variant(base, losses=None, **model):
    return dataclasses.replace(
        base,
        model=dataclasses.replace(base.model, **TINY | {"phrase_stride": 2} | model),
        loss=dataclasses.replace(base.loss, **losses or {}),
    )


CONFIGS = {
    "default": variant(Config()),
    "chapters": variant(Config(), chapter=4),
    "paper": variant(PAPER, phrase_stride=1, heads=4),
    "neither level": variant(
        PAPER, {"cycle": "none", "boundary": False}, local_level=False, global_level=False
    ),
    "local only, no queries": variant(PAPER, {"cycle": "l2"}, global_level=False, queries="none"),
    "global only, pooled": variant(PAPER, {"cycle": "cos"}, local_level=False, memory="pooled"),
    "unshared": variant(
        PAPER,
        {"cycle": "l1"},
        queries="learned",
        centre=False,
        share_temporal=False,
        share_fusion=False,
    ),
    "deeper": variant(PAPER, temporal_layers=2, global_local_layers=2, decoder_layers=2),
}


def pack(sentences=(0, 1, 2, 3), rows=12, words=8, junk=0):
    """Those sentences, each with a copy of its video, and `junk` wherever there is padding."""
    videos = [VIDEO[index] for index in sentences]
    padded = Videos.pad([ROWS[v] for v in videos], [SECONDS[v] for v in videos], rows)
    padded.features[np.arange(rows) >= padded.lengths[:, None]] = junk
    ids = np.array([[*WORDS[i], *[junk] * (words - len(WORDS[i]))] for i in sentences])
    lengths = np.array([len(WORDS[index]) for index in sentences])
    others = np.array(videos)[:, None] != videos
    return Pack(
        padded, Sentences(ids, lengths, np.arange(len(ids))), TRUTH[list(sentences)], others
    )


@functools.cache
def setting(name):
    task = GroundingTask(CONFIGS[name], vocabulary_size=9)
    params = random_like(jax.eval_shape(task.init, jax.random.key(0), pack(), {}))

    def terms(params, example):
        output = task.model.apply(params, example.videos, example.sentences)
        return loss(output, example, task.config.model, task.config.loss)

    return task, params, jax.jit(terms)


def reference_terms(name, params, frozen):
    each = [
        reference.losses(
            params,
            float64(ROWS[v]),
            [float64(ROWS[other]) for other in VIDEO if other != v],
            SECONDS[v],
            words,
            float64(truth[0]),
            CONFIGS[name],
            held,
        )
        for v, words, truth, held in zip(VIDEO, WORDS, TRUTH, frozen, strict=True)
    ]
    return {term: np.array([terms[term] for terms in each]) for term in each[0]}


@functools.cache
def gradients(name, jit=jax.jit):
    task, params, _ = setting(name)

    def total(params, example):
        output = task.model.apply(params, example.videos, example.sentences)
        return loss(output, example, task.config.model, task.config.loss)["loss"].sum()

    return jit(jax.grad(total))(params, pack())


@pytest.mark.parametrize("name", CONFIGS)
def test_the_equations_equal_float64_numpy(name):
    _, params, terms = setting(name)
    expected = reference_terms(name, float64(params), [{} for _ in WORDS])
    chex.assert_trees_all_close(terms(params, pack(junk=3)), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_gradients_equal_finite_differences(name):
    params, frozen = float64(setting(name)[1]), [{} for _ in WORDS]
    reference_terms(name, params, frozen)
    for seed in (1, 2, 3):
        direction = jax.tree.map(np.zeros_like, params)
        direction["params"] = float64(random_like(params["params"], seed))
        above, below = (
            reference_terms(
                name, jax.tree.map(lambda p, d, h=h: p + h * d, params, direction), frozen
            )
            for h in (1e-7, -1e-7)
        )
        slope = sum(map(np.vdot, jax.tree.leaves(gradients(name)), jax.tree.leaves(direction)))
        chex.assert_trees_all_close(slope, (above["loss"] - below["loss"]).sum() / 2e-7, rtol=1e-3)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_speed_ups_for_a_cpu_change_no_gradient(name):
    chex.assert_trees_all_close(gradients(name, jit_for_cpu), gradients(name), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_every_parameter_gets_a_gradient(name):
    chex.assert_tree_all_finite(gradients(name))
    sizes = jax.tree.leaves_with_path(
        jax.tree.map(lambda g: np.abs(g).max(), gradients(name)["params"])
    )
    assert [jax.tree_util.keystr(path) for path, size in sizes if size < 1e-5] == []


@pytest.mark.parametrize("name", ["default", "chapters", "paper"])
def test_padding_neighbours_and_sharing_a_video_change_nothing(name):
    task, params, _ = setting(name)

    @jax.jit
    def both(example):
        output = task.model.apply(params, example.videos, example.sentences)
        ranking = task.rank([task], [params | uncalibrated()], [output])
        terms = loss(output, example._replace(others=None), task.config.model, task.config.loss)
        return (
            terms,
            ranking.spans * (ranking.scores > 0)[..., None],
            ranking.scores,
            ranking.presence,
        )

    # Sentences 0 and 2 are about one video: once with a copy each, once with a single encoding.
    apart = jax.tree.map(lambda x: x[np.array([2, 0])], both(pack()))
    shared = pack([2, 0], rows=37, words=13, junk=7)
    videos = jax.tree.map(lambda x: x[:1], shared.videos)
    shared = Pack(videos, shared.sentences._replace(video=np.zeros(2, int)), shared.truth)
    chex.assert_trees_all_close(both(shared), apart, rtol=1e-4, atol=1e-5)


def test_presence_is_a_soft_maximum_of_the_row_vectors_times_the_sentence_vectors():
    (task, params, _), (videos, sentences, *_) = setting("chapters"), pack()

    @jax.jit
    def both(params):
        rows = task.row_vectors(params, task.model.apply(params, videos, method="encode"))
        products = jnp.einsum("sd,vtd->svt", task.sentence_vectors(params, sentences), rows)
        pooled = jax.nn.logsumexp(products, -1, where=np.arange(12) < videos.lengths[:, None])
        return pooled - np.log(30), task.model.apply(params, videos, sentences).proposals.presence

    chex.assert_trees_all_close(*both(params), atol=1e-5)
    assert task.has_presence_vectors and not setting("paper")[0].has_presence_vectors


@pytest.mark.parametrize("form", ["exp_cos", "cos", "l1", "l2"])
def test_cycle_consistency_has_a_gradient_at_the_papers_width(form):
    phrases, clips = RNG.normal(size=(2, 1, 4, 1024)).astype(np.float32)
    mask = np.ones((1, 4), bool)
    slopes = jax.jit(jax.grad(lambda p, c: cycle_consistency(p, mask, c, mask, form).sum(), (0, 1)))
    assert all(jnp.linalg.norm(slope) > 1e-3 for slope in slopes(phrases, clips))


def test_bfloat16_computes_close_to_float32_and_keeps_losses_in_float32():
    task, params, terms = setting("default")
    train = dataclasses.replace(task.config.train, precision="bfloat16")
    half = GroundingTask(dataclasses.replace(task.config, train=train), 9)
    example = pack()
    output = jax.jit(half.model.apply)(params, example.videos, example.sentences)
    chex.assert_type(
        [output.video.tokens, output.proposals.candidates.spans], [jnp.bfloat16, jnp.float32]
    )
    total = jax.jit(loss, static_argnums=(2, 3))(
        output, example, task.config.model, task.config.loss
    )["loss"]
    chex.assert_type(total, jnp.float32)
    chex.assert_trees_all_close(total, terms(params, example)["loss"], rtol=0.05)
