import jax
import numpy as np
import pytest

from whenwhat_core.config import TrainConfig
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.random import random_key
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.task import Loss


def test_hashed_keys_give_uniform_draws_that_are_unrelated_to_their_neighbours():
    steps = jax.vmap(jax.random.fold_in, (None, 0))(random_key(0), np.arange(4))
    keys = [*steps, *jax.random.split(steps[0], 2), random_key(0), random_key(1)]
    draws = np.array([jax.random.uniform(key, (40_000,)) for key in keys])
    shifted = [np.roll(draws[0], places) for places in (1, 2, 32, 512)]
    # Five standard errors.
    np.testing.assert_allclose(np.corrcoef([*draws, *shifted]), np.eye(12), atol=0.025)
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], 32_000, atol=850)


class Noise:
    """A task that logs the statistics of its random draws."""

    def loss(self, params, example, key):
        normal, rare = jax.random.normal(key, (10_000,)), jax.random.bernoulli(key, 0.02, (10_000,))
        sums = {"rare": rare.mean(), "mean": normal.mean(), "deviation": normal.std()}
        return Loss(sums | {"loss": params["params"]["w"] * example}, 1)


@pytest.mark.parametrize("x64", [False, True])
def test_training_draws_the_same_kind_of_noise_with_64_bit_types(x64):
    with jax.enable_x64(x64):
        trainer = Trainer(Noise(), TrainConfig(), 0, 10, {"params": {"w": np.float32(1)}})
        replicas = Replicas()
        state, batch = replicas.place(trainer.init()), replicas.put(np.ones(4, np.float32))
        sums = jax.device_get(replicas.map_step(trainer.step)(state, batch)[1].loss.sums)
    # Five standard errors of 40,000 draws.
    assert sums["rare"] / 4 == pytest.approx(0.02, abs=0.0035)
    assert sums["mean"] / 4 == pytest.approx(0, abs=0.025)
    assert sums["deviation"] / 4 == pytest.approx(1, abs=0.018)
