"""The accelerators' way to take steps gives what single steps give."""

import logging

import chex
import jax
import numpy as np
import optax
import pytest

from input_pipeline.batching.loader import Loader
from whenwhat.checking import filling_scale
from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.steppers import DispatchedSteps, SingleSteps, runs_of_steps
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
        numbers = np.full((len(indices[share]), self.usage(indices)["rows"].room), -1)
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


def trained(kind, **settings):
    config = TrainConfig(learning_rate=0.1, backbone_learning_rate=0.01, **settings)
    replicas = Replicas.for_config(config)
    loader = Loader(Rows(), replicas, 3, seed=0)
    trainer = Trainer(Network(), config, 0, loader.steps_per_epoch, WEIGHTS)
    steps = kind(trainer, replicas, loader, trainer.init())
    calls = jax.device_get(list(steps.run(range(20), lambda step: step == 5)))
    outcomes = [each for outcome, count in calls for each in outcome.steps(count)]
    assert len(outcomes) == 20 and steps.skipped >= 1
    return (jax.device_get(steps.state), outcomes), len(calls)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"parallelism": "pmap", "resident_share": 0},
        {"shard_optimizer": True},
        {"optimizer": optax.lamb(0.1), "steps_per_dispatch": 1},  # it needs each weight's own norm
    ],
    ids=["default", "pmap", "sharded", "lamb"],
)
def test_dispatches_change_nothing(settings):
    (single, _), (ours, calls) = (trained(k, **settings) for k in (SingleSteps, DispatchedSteps))
    chex.assert_trees_all_close(ours, single, rtol=1e-4, atol=1e-5)
    assert calls == 20 if "steps_per_dispatch" in settings else calls < 16


def test_each_shape_is_compiled_once_and_ahead(caplog):
    replicas = Replicas()
    loader = Loader(Rows(), replicas, 4, seed=0)
    trainer = Trainer(Network(), TrainConfig(), 0, loader.steps_per_epoch, WEIGHTS)
    steps = DispatchedSteps(trainer, replicas, loader, trainer.init())
    assert len([future.result() for future in steps.compiling]) == 2
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        list(steps.run(range(20), lambda _: False))
    assert "Finished XLA compilation" not in caplog.text


def test_a_run_of_steps_ends_at_a_pause_a_new_shape_or_the_limit():
    runs = runs_of_steps(range(10), 3, lambda step: step >= 8, lambda step: step == 4)
    assert runs == [[0, 1, 2], [3], [4, 5, 6], [7], [8, 9]]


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
