"""Dispatches of several steps, on resident features, give what single steps give."""

import dataclasses
import functools
import logging

import chex
import jax
import numpy as np
import pytest

from input_pipeline.batching.loader import Loader
from whenwhat.checking import filling_scale
from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.stepper import Stepper, group_steps
from whenwhat_core.training.task import Loss, RowNumbers, Usage

ROWS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
ROWS[7] = np.nan
WEIGHTS = {
    "params": {"a": {"kernel": ROWS[:4], "bias": ROWS[4]}, "b": ROWS[8:12], "c": np.float32(2)},
    "backbones": {"bias": ROWS[5]},
    "statistics": {"mean": ROWS[6]},
}


class Rows:
    """An example is one row, padded to one place for the first 24, and to two for the others."""

    capacity = 1

    def __init__(self, numbered=False):
        self.numbered = numbered

    def arrange(self, rng):
        return [rng.permutation(24), 24 + rng.permutation(16)]

    def usage(self, indices):
        return {"rows": Usage((indices >= 0).sum(), 1 + (indices[0] >= 24))}

    def load(self, indices, share):
        numbers = np.full((len(indices[share]), self.usage(indices)["rows"].length), -1)
        numbers[:, 0] = indices[share]
        rows = np.where(numbers[..., None] >= 0, ROWS[numbers], 0)
        return RowNumbers(numbers) if self.numbered else rows

    def by_row_number(self):
        return Rows(numbered=True), ROWS


class Network:
    def loss(self, variables, rows, key):
        own, x = variables["params"], rows - variables["statistics"]["mean"]
        x = (x @ own["a"]["kernel"] + own["a"]["bias"]) @ own["b"] * own["c"]
        x += variables["backbones"]["bias"] + jax.random.uniform(key, (4,))
        return Loss({"loss": (x**2 * (rows != 0)).sum()}, rows.any().astype(int))


def training(**settings):
    config = TrainConfig(learning_rate=0.1, backbone_learning_rate=0.01, **settings)
    replicas = Replicas.for_config(config)
    loader = Loader(Rows(), replicas, 3, seed=0)
    return Trainer(Network(), config, 0, loader.steps_per_epoch, WEIGHTS), replicas, loader


@functools.cache
def single_steps():
    """The reference: a call for each step, on batches that hold their own features."""
    trainer, replicas, loader = training()
    step, state, results = replicas.map_step(trainer.step), replicas.place(trainer.init()), []
    for batch in loader.batches(range(20)):
        state, result = step(state, batch)
        results.append(result)
    assert state.skipped >= 1
    return jax.device_get((state, results))


@pytest.mark.parametrize(
    "settings",
    [
        {"steps_per_dispatch": 1, "shard_optimizer": True},
        {"steps_per_dispatch": 1, "parallelism": "pmap"},
        {"steps_per_dispatch": 4},
        {"steps_per_dispatch": 4, "parallelism": "pmap", "resident_share": 0},
        {"steps_per_dispatch": 4, "shard_optimizer": True},
    ],
    ids=["split", "one", "several", "pmap", "sharded"],
)
def test_dispatches_change_nothing(settings):
    trainer, replicas, loader = training(**settings)
    stepper = Stepper(trainer, replicas, loader, trainer.init())
    calls = jax.device_get(list(stepper.run(range(20), lambda step: step == 5)))
    results = [each for stack, count in calls for each in stack.unstack(count)]
    ours = jax.device_get(stepper.state), results
    chex.assert_trees_all_close(ours, single_steps(), rtol=1e-4, atol=1e-5)
    assert len(calls) == 20 if settings["steps_per_dispatch"] == 1 else len(calls) < 16


def test_seeds_share_a_program_and_differ_in_their_random_draws():
    trainer, replicas, loader = training()
    programs, losses = set(), set()
    for seed in (0, 1):
        stepper = Stepper(dataclasses.replace(trainer, seed=seed), replicas, loader, trainer.init())
        programs.add(next(stepper.traced([0])).lower().as_text())
        losses.add(sum(float(r.loss.sums["loss"][0]) for r, _ in stepper.run([0, 1], bool)))
    assert (len(programs), len(losses)) == (1, 2)


def test_each_shape_is_compiled_once_and_ahead(caplog):
    trainer, replicas, loader = training(steps_per_dispatch=4)
    stepper = Stepper(trainer, replicas, loader, trainer.init())
    stepper.compile(range(20))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        list(stepper.run(range(20), lambda _: False))
    assert "Finished XLA compilation" not in caplog.text and len([*stepper.traced()]) == 2


@pytest.mark.parametrize(("backend", "steps"), [("cpu", 1), ("tpu", 16)])
def test_a_small_model_takes_several_steps_a_call_on_an_accelerator(backend, steps, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    trainer, replicas, loader = training()
    assert Stepper(trainer, replicas, loader, trainer.init()).steps_per_dispatch == steps


def test_a_group_of_steps_ends_at_a_pause_a_new_shape_or_the_limit():
    groups = group_steps(range(10), 3, lambda step: step >= 8, lambda step: step == 4)
    assert groups == [[0, 1, 2], [3], [4, 5, 6], [7], [8, 9]]


def test_all_padding_is_reported(caplog):
    caplog.set_level(logging.INFO)
    Loader(Rows(), Replicas(), 2, seed=0).report_waste()
    # Four places for two examples, in 12 steps of one row and 8 of two: 40 rows in 112 places.
    assert "Padding takes 64% of rows" in caplog.text and "50% of each step" in caplog.text


@pytest.mark.parametrize(
    ("batch", "epochs", "scale"), [(1, 100, 4), (2, 100, 2), (3, 999, 1), (1, 50, 2), (1, 1, 1)]
)
def test_a_batch_grows_into_its_padding_while_enough_steps_are_left(batch, epochs, scale):
    assert filling_scale(TrainConfig(batch_size=batch, epochs=epochs), Rows(), Replicas()) == scale


def test_the_schedule_follows_the_batch():
    config = TrainConfig(batch_scale=4, learning_rate=0.1, weight_decay=1, ema=0.9).scaled()
    found = config.batch_size, config.learning_rate, config.weight_decay, config.ema
    assert found == pytest.approx((128, 0.2, 2, 0.6561)) and config.scaled() == config
