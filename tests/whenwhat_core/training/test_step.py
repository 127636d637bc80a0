"""The per-replica step gives one result, however it is spread over devices."""

import functools

import chex
import jax
import numpy as np
import optax
import pytest

from hlgt_jax.config import Config
from hlgt_jax.training.task import GroundingTask
from tests.hlgt_jax.test_model import pack, variant
from tests.support.reference_layers import random_like
from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.task import Loss


@functools.cache
def trained(devices, parallelism="shard_map", accumulation=1):
    """Two steps of HLGT with dropout, on three packs of which one is half empty."""
    task = GroundingTask(variant(Config(), local_level=False), vocabulary_size=9)
    params = random_like(jax.eval_shape(task.init, jax.random.key(0), pack(), {}))
    replicas = Replicas(parallelism, jax.devices()[:devices])
    packs = [pack([0, 1]), pack([2, 3]), pack([3, 0])]
    packs[1].truth[1] = 0
    packs += [jax.tree.map(np.zeros_like, packs[0])] * (replicas.padded_size(3, accumulation) - 3)
    batch = replicas.put(jax.tree.map(lambda *x: np.stack(x), *packs))
    # Adam would hide a gradient that is a constant factor too large.
    config = TrainConfig(optimizer=optax.sgd(0.01), accumulation=accumulation, clip_norm=1e9)
    trainer = Trainer(task, config, 0, 10, params)
    state = first = replicas.place(trainer.init())
    step = replicas.map_step(chex.assert_max_traces(trainer.step, n=1))
    chex.clear_trace_counter()
    for _ in range(2):
        state, (loss, *_) = step(state, batch)
    assert first.step.is_deleted() and loss.items == 5
    return jax.device_get((state, loss))


@pytest.mark.slow
@pytest.mark.parametrize("spread", [(4,), (4, "pmap"), (2, "shard_map", 2)], ids=str)
def test_devices_pmap_and_accumulation_change_nothing_and_compile_once(spread):
    chex.assert_trees_all_close(trained(*spread), trained(1), rtol=1e-4, atol=1e-5)


ONE = {
    "params": {"w": np.ones((1, 1), np.float32)},
    "statistics": {"m": np.ones((1, 1), np.float32)},
}


class Line:
    """A task whose gradient is the mean of the examples."""

    def loss(self, params, example, key):
        return Loss({"loss": params["params"]["w"].sum() * example}, 1)


def test_one_update_by_hand():
    config = TrainConfig(epochs=1, learning_rate=0.1, warmup=0.1, weight_decay=0.5, clip_norm=2)
    trainer, replicas = Trainer(Line(), config, 0, 10, ONE), Replicas()
    state = replicas.place(trainer.init())
    batch = replicas.put(np.float32([2, 4, 6, 8]))
    state, (loss, *_) = replicas.map_step(trainer.step)(state, batch)
    assert (loss.sums["loss"], loss.items) == (20, 4)
    moments = optax.tree.get(state.optimizer, "mu")["params"]
    assert moments["w"] == pytest.approx(0.1 * 2)  # clipped from 5
    assert state.params["params"]["w"] == pytest.approx(1 - 0.05 * (1 + 0.5))
    assert trainer.weights(state)["params"]["w"] == pytest.approx(0.1 * 1 + 0.9 * 0.925)
    assert trainer.weights(state)["statistics"]["m"] == 1
    assert [trainer.schedule(step) for step in (0, 1, 9)] == pytest.approx([0.05, 0.1, 0.1 / 9])


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ("sgd", 1 - 0.1 * 2),
        ("lion", 1 - 0.1 * (1 + 0.5)),
        (lambda schedule: optax.chain(optax.scale(3), optax.sgd(schedule)), 1 - 0.1 * 3 * 2),
        (optax.sgd(0.25), 1 - 0.25 * 2),
    ],
)
def test_any_optax_optimiser_can_be_named_or_given(optimizer, expected):
    config = TrainConfig(
        optimizer=optimizer, learning_rate=0.1, warmup=0, weight_decay=0.5, clip_norm=2
    )
    trainer, replicas = Trainer(Line(), config, 0, 10, ONE), Replicas()
    batch = replicas.put(np.float32([2, 4, 6, 8]))
    state, _ = replicas.map_step(trainer.step)(replicas.place(trainer.init()), batch)
    assert state.params["params"]["w"] == pytest.approx(expected)


def test_a_step_that_is_not_finite_changes_nothing_but_the_counts():
    trainer, replicas = Trainer(Line(), TrainConfig(), 0, 10, ONE), Replicas()
    before, step = (
        trainer.init(),
        replicas.map_step(trainer.step),
    )
    after, outcome = step(replicas.place(before), replicas.put(np.float32([2, 4, np.nan, 8])))
    chex.assert_trees_all_equal(jax.device_get(after), before._replace(step=1, skipped=1))
    assert outcome.skipped and outcome.not_finite.tolist() == [False, False, True, False]


def test_sharding_the_optimiser_changes_only_where_its_state_lies():
    class Bowl:
        def loss(self, params, example, key):
            return Loss(
                {"loss": sum(((w - example) ** 2).sum() for w in jax.tree.leaves(params))}, 1
            )

    shapes = {"rows": (400, 303), "columns": (303, 400), "odd": (303, 303), "small": (3, 3)}
    params = {name: np.random.default_rng(0).random(shape, "f") for name, shape in shapes.items()}
    replicas, states = Replicas(), []
    for sharded in (False, True):
        trainer = Trainer(
            Bowl(),
            TrainConfig(shard_optimizer=sharded, learning_rate=0.1),
            0,
            1,
            {"params": params},
        )
        layout = trainer.layout(trainer.init(), replicas)
        state = replicas.place(trainer.init(), layout)
        step = replicas.map_step(trainer.step, layout)
        for _ in range(3):
            state, _ = step(state, replicas.put(np.float32([0, 0.2, 0.5, 1])))
        states.append(state)
    chex.assert_trees_all_close(*jax.device_get(states), rtol=1e-5, atol=1e-8)
    moments = optax.tree.get(state.optimizer, "mu")["params"]
    own = {
        name: jax.tree.leaves(m)[0].addressable_shards[0].data.shape for name, m in moments.items()
    }
    assert own == {"rows": (100, 303), "columns": (303, 100), "odd": (303, 303), "small": (3, 3)}
