"""Orbax and the lease, in a bucket."""

import time

import numpy as np
import pytest

from whenwhat_core.errors import InputError
from whenwhat_core.runs import lock
from whenwhat_core.runs.checkpoints import Checkpoints, read_best, saved_steps
from whenwhat_core.runs.folder import RunFolder


def state(value):
    return {"weights": np.random.default_rng(value).normal(size=5000).astype(np.float32)}


def save(run, *steps):
    """Returns what it would have resumed from."""
    checkpoints = Checkpoints(run, state(0))
    for step in steps:
        checkpoints.offer_best(step, state(step), quality=step)
        checkpoints.save_latest(step, state(step))
    checkpoints.close()
    return checkpoints.restored


def test_the_newest_checkpoints_are_kept_and_found_again(bucket):
    run = RunFolder(bucket / "run")
    assert save(run, 1, 2, 10) is None
    assert saved_steps(run.latest) == saved_steps(run.best) == [2, 10]
    np.testing.assert_equal(save(run), state(10))
    np.testing.assert_equal(read_best(run), state(10))


@pytest.mark.parametrize("fault", ["cut short", "damaged"])
def test_a_bad_checkpoint_gives_way_to_the_one_before(bucket, fault):
    run = RunFolder(bucket / "run")
    save(run, 1, 2)
    if fault == "cut short":
        (run.latest / "2/commit_success.txt").unlink()
    else:
        (manifest,) = run.latest.glob("2/*/manifest.ocdbt")
        manifest.write_bytes(b"damaged")
    np.testing.assert_equal(save(run, 2), state(1))
    np.testing.assert_equal(save(run), state(2))


def test_a_live_lease_keeps_others_out_and_a_stale_one_does_not(bucket, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.5)
    (bucket / ".lease").write_text("left by a process that was killed")
    with lock.training_lock(bucket):
        time.sleep(0.05)
        with pytest.raises(InputError, match="Another process"), lock.training_lock(bucket):
            pass
    assert not (bucket / ".lease").exists()


def test_a_bucket_that_does_not_exist_is_named():
    with pytest.raises(InputError, match="gs://absent/run does not exist"):
        RunFolder("gs://absent/run").lock().__enter__()
