"""Real processes on loopback."""

import json
import os
import signal
import subprocess
import sys

import chex
import pytest

from tests.support.small_runs import (
    command,
    finish,
    has_logged,
    hosts,
    lines,
    start,
    wait_until,
    weights,
)
from whenwhat_core.runs.checkpoints import saved_steps
from whenwhat_core.runs.folder import RunFolder

SETTINGS = {"demo": {"train__epochs": 2, "train__batch_size": 64}, "demo_gebc": {}}


@pytest.mark.parametrize("config", SETTINGS)
def test_two_hosts_of_two_devices_equal_one_device_and_share_checkpoints(config, tmp_path):
    def train(folder, **changes):
        return command(tmp_path / folder, config, **SETTINGS[config], **changes)

    # One device goes through. The other run moves from it to two hosts, and back at the end.
    finish(start(train("one")))
    finish(start(train("two", train__max_steps=2)))
    last = lines(tmp_path / "one/history.jsonl")[-1]["step"]
    leader, other = hosts(train("two", train__max_steps=last - 1, train__shard_optimizer=True))
    (table, log), silent = finish(leader), finish(other)
    assert "Resuming from step 2" in log and "4 x cpu" in log and "wrong video" in table
    assert "wrong video" not in silent[0] and "epoch" not in silent[1]

    # What two hosts scored is what one scores, on a val split that does not divide among them.
    scores = json.loads((tmp_path / "two/metrics.json").read_text())["val"]
    alone = finish(start(["evaluate", tmp_path / "two", "--split=val", "--json"]))[0]
    assert json.loads(alone)["val"] == pytest.approx(scores, abs=1e-6)

    assert f"Resuming from step {last - 1}" in finish(start(train("two")))[1]
    one, two = (
        {h["step"]: h for h in lines(tmp_path / f"{n}/history.jsonl")} for n in ("one", "two")
    )
    for step in one.keys() - {last}:  # the last line of "two" is the mean over fewer steps
        for name in one[step].keys() - {"per_second"}:
            assert two[step][name] == pytest.approx(one[step][name], rel=1e-3), (step, name)
    for name in one[last].keys() & {"val/mAP", "val/CIDEr"}:
        assert two[last][name] == pytest.approx(one[last][name], rel=1e-3)


def test_a_signal_stops_both_hosts_and_a_death_does_not_hang_the_other(tmp_path):
    arguments = command(
        tmp_path,
        **SETTINGS["demo"] | {"train__epochs": 9999},
        train__shard_optimizer=True,
        train__checkpoint_every=99999,
    )
    leader, other = hosts(arguments)
    wait_until(has_logged(tmp_path, 5), leader)
    other.send_signal(signal.SIGINT)
    log, _ = finish(leader, 143)[1], finish(other, 130)
    (step,) = saved_steps(RunFolder(tmp_path).latest)
    assert f"Stopping at step {step}." in log and log.count("Generating the demo world") == 1

    logged = len(lines(tmp_path / "history.jsonl"))
    leader, other = hosts(arguments)
    wait_until(lambda: (tmp_path / "history.jsonl").read_text().count("\n") > logged, leader)
    other.kill()
    finish(other, -9)
    assert f"Resuming from step {step}." in finish(leader, None)[1] and leader.returncode != 0
    chex.assert_tree_all_finite(weights(tmp_path))


def test_sigterm_ends_hosts_that_are_not_training(tmp_path):
    # Both wait for annotations that never come: the leader at the pipe, and the other for it.
    os.mkfifo(pipe := tmp_path / "train.csv")
    arguments = command(tmp_path / "run", data__train=pipe, data__demo_videos=1)
    processes = hosts(arguments)
    wait_until((tmp_path / "run/data/generated.json").exists, processes[0])
    for process in reversed(processes):
        process.terminate()
    for process in processes:
        finish(process, -signal.SIGTERM)


@pytest.mark.parametrize("many_hosts", [False, True])
def test_many_hosts_get_no_cache_of_programs_that_only_one_may_see(many_hosts):
    program = f"import os, whenwhat.cli; whenwhat.cli.tune_process(many_hosts={many_hosts}); "
    program += "print(os.environ['JAX_COMPILATION_CACHE_DIR'], end='')"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    folder = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert bool(folder) != many_hosts


def test_flags_for_many_hosts_are_checked(cli, tmp_path):
    assert "Give all of" in cli(*command(tmp_path), "--processes=2", fails=True)
