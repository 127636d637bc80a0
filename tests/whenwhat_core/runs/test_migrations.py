"""Runs of formats 1 and 2 give the same predictions, and train on.

format_1.tar.xz holds runs that version 0.1.0 (commit f0f683d) made, and format_2.tar.xz runs that
commit f08283c made, with the settings below and `--config.train.max_steps=2`. The demo world is
left out. Each run also has `continued.jsonl`, the history that the same code wrote when it went on
to the end; rounding makes that depend a little on the release of JAX.
The matching run has its generated data and backbone, and FOLDER stands for its path.
"""

import json
import tarfile
from pathlib import Path

import chex
import numpy as np
import optax
import pytest

from input_pipeline.demo.files import write_demo
from tests.support.small_runs import lines
from whenwhat_core.runs.folder import FORMAT, RunFolder
from whenwhat_core.runs.migrations import upgrade_state
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.task import State

SHARED = "model.width=4 model.heads=2 model.dropout=0"
DEMO = "data.demo_videos=6 train.epochs=4"
COMMANDS = {
    (1, "hlgt"): f"demo {DEMO} model.max_rows=16",
    (1, "hlgt_paper"): f"demo:paper {DEMO} model.max_rows=16 model.chapter=16 train.batch_size=64",
    (1, "gebc"): f"demo_gebc {DEMO} model.layers=1",
    (1, "gebc_paper"): f"demo_gebc:paper {DEMO} model.layers=1",
    (2, "dense"): f"demo {DEMO} model.local_level=False",
    (2, "matching"): "custom data.train=FOLDER/data/train.jsonl data.test=FOLDER/data/test.jsonl "
    "data.features=FOLDER/data/features model.local_level=False model.feature_dropout=0 "
    "model.word_dropout=0 model.blend=0 train.learning_rate=0.05",
    (2, "gebc"): f"custom_gebc {DEMO} model.feature_noise=0 model.label_dropout=0 decode.beam=2",
}


@pytest.fixture(params=COMMANDS, ids="{0[0]}-{0[1]}".format)
def old(request, tmp_path):
    """The run's folder, and the command that trains it to the end."""
    format, name = request.param
    with tarfile.open(Path(__file__).with_name(f"format_{format}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / name
    if name == "matching":
        for file in (folder / "run.json", folder / "data/features/recipe.json"):
            file.write_text(file.read_text().replace("FOLDER", str(folder)))
    else:
        write_demo(folder / "data", 6)
    config, *settings = f"{COMMANDS[request.param]} {SHARED}".split()
    flags = [f"--config.{setting.replace('FOLDER', str(folder))}" for setting in settings]
    return folder, ["train", f"--config={config}", f"--workdir={folder}", *flags]


def assert_same_predictions(found, expected):
    for new, old in zip(found, expected, strict=True):
        for name in old.keys() & {"pred_relevant_windows", "presence"}:
            np.testing.assert_allclose(new.pop(name), old.pop(name), atol=2e-3)
        assert new == old


@pytest.mark.slow
def test_a_run_predicts_as_it_did_and_trains_on_as_it_would_have(old, tmp_path, cli):
    folder, train = old
    cli(*train, "--config.train.max_steps=2")
    assert "already finished" in cli.err
    test = "test_boundaries.json" if "gebc" in folder.name else "test.jsonl"
    cli("predict", folder, "--annotations", folder / "data" / test, "--out", tmp_path / "out")
    assert_same_predictions(lines(tmp_path / "out"), lines(folder / "predictions/test.jsonl"))

    # Without these it is a run that was stopped, and predicts from its best checkpoint.
    finished = load_weights(RunFolder(folder))
    for name in ("metrics.json", "weights.safetensors"):
        (folder / name).unlink()
    chex.assert_trees_all_equal(load_weights(RunFolder(folder))["params"], finished["params"])

    cli(*train)
    assert "Resuming from step 2." in cli.err
    manifest = json.loads((folder / "run.json").read_text())
    assert manifest["format"] == FORMAT and manifest["config"]["train"]["epochs"] >= 4
    assert (manifest["config"]["model"].get("queries") == "matching") == (folder.name == "matching")
    losses, expected = (
        {line["step"]: line["loss"] for line in lines(folder / name)}
        for name in ("history.jsonl", "continued.jsonl")
    )
    assert max(expected) > 3 and losses == pytest.approx(expected, rel=1e-4)
    cli(*train)
    assert "already finished" in cli.err


def test_large_weights_were_not_joined():
    kernel = np.arange(2.0**16 * 2).reshape(512, 256)
    like = {
        "params": {"phrases": {"bigram": {"kernel": np.zeros((2, 256, 256)), "bias": np.zeros(2)}}}
    }
    joined = {"params": {"phrases.Dense_1.kernel": kernel, "vectors": np.arange(1024.0)}}
    adam = {"count": 7, "mu": joined, "nu": joined}
    saved = {"step": 7, "params": joined, "optimizer": [[adam]], "skipped": 0}
    state = upgrade_state(saved, State(0, like, {}, None, optax.adamw(0.1).init(like), 0))
    for weights in (state.params, optax.tree.get(state.optimizer, "nu")):
        bigram = weights["params"]["phrases"]["bigram"]
        np.testing.assert_array_equal(bigram["kernel"][1], kernel[256:])
        assert bigram["bias"].tolist() == [0, 1]
