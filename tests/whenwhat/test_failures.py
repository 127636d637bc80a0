"""Kills, signals, full disks, damage and numbers that are not finite."""

import json
import random
import shutil
import signal
import time

import chex
import jax
import jax.numpy as jnp
import pytest

from hlgt_jax.training.dataset import GroundingDataset
from hlgt_jax.training.task import GroundingTask
from tests.support.small_runs import command, finish, has_logged, lines, start, wait_until, weights
from whenwhat_core.runs.checkpoints import saved_steps
from whenwhat_core.runs.folder import RunFolder


def train(folder, **changes):
    return command(folder, train__checkpoint_every=10, **changes)


def results(folder):
    files = ("weights.safetensors", "metrics.json", "predictions/test.jsonl")
    return [(folder / name).read_bytes() for name in files]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    finish(start(train(folder := tmp_path_factory.mktemp("undisturbed"))))
    return folder


@pytest.mark.slow
def test_kills_and_a_signal_leave_no_trace_in_the_result(undisturbed, tmp_path):
    rng, cache, run = random.Random(0), tmp_path / "cache", tmp_path / "run"
    moments = [
        (lambda: any(cache.glob("features/*/rows.f16")), 0.005, signal.SIGKILL),
        (lambda: any(run.glob("checkpoints/latest/20*tmp*")), 0.02, signal.SIGKILL),
        (has_logged(run, 30), 0.02, signal.SIGTERM),
        (has_logged(run, 50), 0.1, signal.SIGKILL),
    ]
    for reached, within, number in moments:
        process = start(train(run), WHENWHAT_CACHE=str(cache))
        wait_until(reached, process)
        time.sleep(rng.uniform(0, within))
        process.send_signal(number)
        log = finish(process, 143 if number == signal.SIGTERM else -9)[1]
        if number == signal.SIGTERM:
            assert f"Stopping at step {saved_steps(RunFolder(run).latest)[-1]}." in log
    finish(start(train(run), WHENWHAT_CACHE=str(cache)))
    assert results(run) == results(undisturbed)


def test_a_full_disk_and_then_damage_lose_no_earlier_checkpoint(undisturbed, tmp_path):
    run = RunFolder(tmp_path)
    process = start(train(tmp_path))
    wait_until(has_logged(tmp_path, 30), process)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    kept = saved_steps(run.latest)

    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))"
    error = finish(start(train(tmp_path), setup=no_room), 1)[1].splitlines()[-1]
    assert "Cannot write a checkpoint" in error and saved_steps(run.latest) == kept

    files = [path for path in (run.latest / str(kept[-1])).rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    log = finish(start(train(tmp_path)))[1]
    assert "is damaged" in log and f"Resuming from step {kept[0]}." in log
    assert results(tmp_path) == results(undisturbed)


def test_a_run_with_no_checkpoint_to_go_on_from_is_not_overwritten(undisturbed, tmp_path, cli):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    for path in run.glob("checkpoints/latest/*/*/manifest.ocdbt"):
        path.write_bytes(b"")
    assert "Every checkpoint" in cli(*train(run, train__epochs=7), fails=True)
    shutil.rmtree(run / "checkpoints")
    assert "no checkpoints left" in cli(*train(run, train__epochs=7), fails=True)
    chex.assert_trees_all_equal(weights(run), weights(undisturbed))


def spoil(monkeypatch, chosen):
    """Puts a NaN into the first example of the chosen training steps."""
    from input_pipeline.batching.loader import Loader

    rows_of, load, spoilt = Loader.indices, GroundingDataset.load, []

    def rows(loader, step):
        rows = rows_of(loader, step)
        if loader._seed is not None and chosen(step):
            spoilt.append(rows)
        return rows

    def spoilt_load(examples, rows, share):
        pack = load(examples, rows, share)
        if any(rows is each for each in spoilt):
            pack.videos.features[0] = float("nan")
        return pack

    monkeypatch.setattr(Loader, "indices", rows)
    monkeypatch.setattr(GroundingDataset, "load", spoilt_load)
    return spoilt


def test_steps_that_are_not_finite_are_skipped_until_they_persist(tmp_path, cli, monkeypatch):
    spoilt = spoil(monkeypatch, lambda step: step == 3 or step >= 15)
    error = cli(*train(tmp_path), "--config.train.resident_share=0", fails=True)
    assert "Skipped steps that were not finite: 4\n" in error
    assert [line["skipped_steps"] for line in lines(tmp_path / "history.jsonl")[:4]] == [0, 0, 1, 1]
    sentences = lines(tmp_path / "data/train.jsonl")
    named = {f"qid {n} of {sentences[n]['vid']}" for rows in spoilt for n in rows[0, :, 0]}
    assert "not finite, from step 16, with " in error
    assert error.rpartition(" with ")[2].split(", ")[0] in named
    assert saved_steps(RunFolder(tmp_path).latest) == [10]


def test_running_out_of_memory_names_the_settings(tmp_path, cli, monkeypatch):
    def hungry(task, params, example, key):
        huge = jnp.sort(jnp.zeros((2**23, 2**22)) + example.truth.sum() * jnp.arange(2**22))
        loss = loss_of(task, params, example, key)
        return loss._replace(sums={"loss": loss.sums["loss"] + huge[-1, -1]})

    loss_of = GroundingTask.loss
    monkeypatch.setattr(GroundingTask, "loss", hungry)
    error = cli(*train(tmp_path), fails=True)
    assert "Out of memory" in error and "train.accumulation" in error and "model.width" in error


def test_a_run_starts_from_anothers_weights_and_adds_words(undisturbed, tmp_path, cli):
    data = shutil.copytree(undisturbed / "data", tmp_path / "run/data")
    (data / "train.jsonl").write_text(
        (data / "train.jsonl").read_text().replace("grows", "balloons")
    )
    still = {"train__init_from": undisturbed, "train__max_steps": 1, "train__learning_rate": 1e-9}
    cli(*train(tmp_path / "run", **still))
    old, new = (json.loads((f / "vocabulary.json").read_text()) for f in (undisturbed, data.parent))
    assert new == [*old, "balloons"]
    before, after = weights(undisturbed)["params"], weights(data.parent)["params"]
    after = jax.tree.map(lambda ours, theirs: ours[: len(theirs)], after, before)
    chex.assert_trees_all_close(after, before, atol=1e-6)
    assert "has another model" in cli(
        *train(tmp_path / "wide", model__width=8, **still), fails=True
    )
