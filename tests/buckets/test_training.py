"""Whole runs whose annotations, features, records, checkpoints and curves are in a bucket."""

import json
import re
import struct
import time

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from input_pipeline.demo.files import write_demo
from tests.support.small_runs import command, finish, has_logged, hosts, lines, wait_until
from whenwhat_core.io.buckets import upload
from whenwhat_core.runs.checkpoints import saved_steps
from whenwhat_core.runs.folder import RunFolder


@pytest.fixture
def world(tmp_path, bucket):
    """The demo world on this machine, with a copy in the bucket."""
    write_demo(folder := tmp_path / "world", 36)
    words = {word for row in lines(folder / "train.jsonl") for word in row["query"].split()}
    vectors = np.random.default_rng(0).normal(size=(len(words), 8))
    rows = [[word, *map(str, vector)] for word, vector in zip(sorted(words), vectors, strict=True)]
    (folder / "glove.txt").write_text("\n".join(map(" ".join, rows)))
    for file in folder.rglob("*.*"):
        upload(file, bucket / file.relative_to(folder))
    return folder


def train(root, **changes):
    data = {f"data__{split}": root / f"{split}.jsonl" for split in ("train", "val", "test")}
    data |= {"data__features": root / "features", "data__word_vectors": root / "glove.txt"}
    return command(root / "run", data__demo_videos=0, train__checkpoint_every=4, **data, **changes)


def logged_losses(folder):
    """TensorBoard's events: each has 12 bytes before it, with its length, and 4 after."""
    losses = {}
    for file in sorted(folder.iterdir()):
        content, place = file.read_bytes(), 0
        while place < len(content):
            (length,) = struct.unpack_from("<Q", content, place)
            event = Event.FromString(content[place + 12 : place + 12 + length])
            for value in event.summary.value:
                if value.tag == "loss":
                    losses[event.step] = value.simple_value
            place += 16 + length
    return losses


def test_two_hosts_stop_and_resume_to_the_scores_of_an_unbroken_local_run(
    world, bucket, tmp_path, cli
):
    (table, _), _ = map(finish, hosts(train(world), devices=1))
    local, run = RunFolder(world / "run"), RunFolder(bucket / "run")
    arguments = train(bucket, data__source="tfds", data__tfds_dir=bucket / "tfds")

    def pod(name):
        """Hosts that share nothing but the bucket, and keep nothing from before."""
        caches = [{"WHENWHAT_CACHE": str(tmp_path / f"{name}-{host}")} for host in (0, 1)]
        return hosts(arguments, devices=1, each=caches)

    leader, other = pod("first")
    wait_until(lambda: time.sleep(0.05) or has_logged(run.folder, 1)(), leader)
    other.terminate()
    log, _ = finish(leader, 143)[1], finish(other, 143)
    stopped = saved_steps(run.latest)[-1]
    assert f"Stopping at step {stopped}." in log and log.count("Uploading the records") == 3
    assert not [*tmp_path.glob("first-*/tfds/*/*"), *tmp_path.glob("first-*/features/*")]

    leader, other = pod("second")
    (resumed_table, log), _ = finish(leader), finish(other)
    assert f"Resuming from step {stopped}." in log and not re.search(
        "Preparing|Waiting to see", log
    )
    assert resumed_table == table and "Traceback" not in log
    for name in ("metrics.json", "weights.safetensors", "predictions/test.jsonl"):
        assert (run.folder / name).read_bytes() == (local.folder / name).read_bytes()
    history = {line["step"]: line["loss"] for line in lines(run.history_file)}
    assert history.keys() == {stopped, *(line["step"] for line in lines(local.history_file))}
    assert logged_losses(run.tensorboard) == pytest.approx(history)

    # The other commands read the run where it is, and write beside it.
    assert cli(*arguments) in table and "already finished" in cli.err
    out = bucket / "out.jsonl"
    cli("predict", run.folder, "--annotations", bucket / "test.jsonl", "--out", out)
    scores = json.loads(cli("score", bucket / "test.jsonl", out, "--json"))
    assert scores == pytest.approx(json.loads(local.metrics_file.read_text())["test"])
    assert "part of the run" in cli("export", run.folder, run.weights_file, fails=True)
    cli("export", run.folder, bucket / "model", "--rows=24")
    assert json.loads((bucket / "model.json").read_text())["task"] == "grounding"
    row = lines(out)[0]
    answers = [
        json.loads(
            cli("ground", root / "run", root / f"features/{row['vid']}.npy", "red", "--json")
        )
        for root in (bucket, world)
    ]
    assert answers[0] == answers[1]
