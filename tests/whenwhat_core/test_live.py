"""Leaving padding out of the dense layers changes no result."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import generated
from benchmarks.models import prepared
from input_pipeline.batching.loader import Loader
from input_pipeline.batching.padding import Rooms
from tests.gebc_jax import test_model as gebc
from tests.hlgt_jax import test_model as hlgt
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.live import UNLIMITED, Live, Room


@pytest.mark.parametrize("seed", range(3))
def test_examples_pool_their_room_and_get_the_same_results_and_gradients(seed):
    rng, seen = np.random.default_rng(seed), []
    x, weights = rng.normal(size=(3, 2, 4, 5)).astype("f"), rng.normal(size=(5, 6)).astype("f")
    mask = np.stack(
        [rng.permutation(8).reshape(2, 4) < count for count in rng.permutation([7, 2, 0])]
    )

    def total(x, weights, room):
        def layer(rows):
            seen.append(rows.shape)
            return jnp.tanh(rows @ weights)

        y = jax.vmap(lambda x, mask: Live(mask, room).only(layer, x))(x, mask)
        return (jnp.where(mask[..., None], y, 0) * np.arange(y.size).reshape(y.shape)).sum()

    both = jax.jit(jax.value_and_grad(total, (0, 1)), static_argnums=2)
    chex.assert_trees_all_close(
        both(x, weights, 3), both(x, weights, UNLIMITED), rtol=1e-5, atol=1e-4
    )
    assert seen == [(3, 5), (2, 4, 5)]


def losses(task, params, batch):
    keys = jax.random.split(jax.random.key(0), len(jax.tree.leaves(batch)[0]))
    return jax.device_get(compiled(jax.vmap(task.loss, (None, 0, 0)))(params, batch, keys))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_hlgt_needs_room_for_no_more_than_its_words(name):
    task, params, _ = hlgt.setting(name)
    packs = [hlgt.pack(sentences, words=12, junk=3) for sentences in ([0, 3], [1, 1])]
    batch = jax.tree.map(lambda *each: np.stack(each), *packs)
    tight = batch._replace(sentences=batch.sentences._replace(room=Room((7 + 5 + 1 + 1) / 2)))
    chex.assert_trees_all_close(
        losses(task, params, tight), losses(task, params, batch), rtol=1e-5, atol=1e-6
    )


def test_the_captioner_needs_room_for_no_more_than_its_words():
    model = dataclasses.replace(gebc.CONFIG.model, layers=1, dropout=0.2)
    task = dataclasses.replace(gebc.TASK, config=dataclasses.replace(gebc.CONFIG, model=model))
    whole, tight, short = (
        losses(task, gebc.weights(0, task), gebc.BATCH._replace(room=Room(room)))
        for room in (9, 7, 6)
    )
    chex.assert_trees_all_close(tight, whole, rtol=1e-5)
    assert short.sums["loss"][-1] != pytest.approx(whole.sums["loss"][-1], rel=1e-3)


def test_a_rare_batch_gets_a_room_of_its_own_and_an_unforeseen_one_no_limit():
    rooms = Rooms([10] * 9 + [20])
    assert [rooms.holding(words) for words in (3, 10, 10.5, 21, 22)] == [10, 10, 21, 21, UNLIMITED]


@pytest.mark.parametrize("name", ["activitynet:paper", "kinetics_gebc:paper"])
@pytest.mark.parametrize(("devices", "parts"), [(1, 1), (4, 2)])
def test_each_part_of_each_batch_has_room_for_its_words(name, devices, parts, tmp_path):
    if name.startswith("kinetics"):
        data = generated.captioning(tmp_path, train=60, val=1) | {"motion": "", "regions": ""}
    else:
        kind = dataclasses.replace(generated.SETS["activitynet"], width=2)
        data = generated.grounding(tmp_path, kind, train=120, val=1)
    examples = prepared(name, data, tmp_path).splits["train"]
    loader = Loader(examples, Replicas(devices=jax.devices()[:devices]), 60, seed=0, parts=parts)
    limited = 0
    for batch in map(jax.device_get, loader.batches(range(3 * loader.steps_per_epoch))):
        if name.startswith("kinetics"):
            words, room = np.count_nonzero(batch.captions, (-1, -2)), batch.room
        else:
            words, room = batch.sentences.lengths.sum(-1), batch.sentences.room
            assert (batch.videos.lengths[..., -1] > 0).any()  # no slot is empty in every pack
        assert words.reshape(devices * parts, -1).mean(1).max() <= room
        limited += room < UNLIMITED
    assert limited > 2 * loader.steps_per_epoch
