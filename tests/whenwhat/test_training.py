"""The loop and the commands, on a very small HLGT and the demo world."""

import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
import zipfile

import chex
import jax
import numpy as np
import optax
import pytest

import whenwhat
from hlgt_jax.training.experiment import GroundingExperiment
from hlgt_jax.training.metrics import iou
from hlgt_jax.training.task import GroundingTask
from input_pipeline.batching.loader import Loader
from input_pipeline.experiment import locate_data
from input_pipeline.video.clips import write_video
from tests.support.small_runs import SMALL, command, lines, snapshot, weights
from whenwhat import settings
from whenwhat.checking import resolve
from whenwhat.training import is_finished, with_own_choices
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError
from whenwhat_core.runs.checkpoints import Checkpoints, saved_steps
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_best
from whenwhat_core.training.monitor import TrainingMonitor
from whenwhat_core.training.scores import ItemScores


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = whenwhat.load_config("demo")
    config.update_from_flattened_dict(SMALL)
    folder = tmp_path_factory.mktemp("run")
    whenwhat.train(config, folder)
    return folder


def run_exported(artefact, **inputs):
    """Calls the artefact in a process that imports only JAX and NumPy."""
    program = """
import pathlib, sys, jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path(sys.argv[1]).read_bytes()))
np.savez("outputs.npz", **model.call(dict(np.load("inputs.npz"))))
assert not {"whenwhat", "whenwhat_core", "flax"} & set(sys.modules)
"""
    np.savez(artefact.with_name("inputs.npz"), **inputs)
    subprocess.run([sys.executable, "-c", program, artefact], cwd=artefact.parent, check=True)
    return np.load(artefact.with_name("outputs.npz"))


def test_a_run_learns_from_the_video_and_holds_its_results(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["R1@0.5"] > metrics["test_wrong_video"]["R1@0.5"] + 30
    scored = [line for line in lines(run / "history.jsonl") if "val/mAP" in line]
    assert [line["epoch"] for line in scored] == [1, 2, 3, 4, 5, 6]
    best = max(scored, key=lambda line: sum(line[f"val/{n}"] for n in GroundingTask.headline))
    assert saved_steps(RunFolder(run).best)[-1] == best["step"]
    # The checkpoint was chosen by the very scores that the finished run has.
    assert metrics["val"] == pytest.approx({name: best[f"val/{name}"] for name in metrics["val"]})
    assert next((run / "tensorboard").iterdir()).stat().st_size > 1000


def test_a_demo_run_says_that_it_knows_only_the_demos_shapes(run, tmp_path, cli):
    frames = np.random.default_rng(0).integers(0, 256, (10, 48, 64, 3), np.uint8)
    write_video(tmp_path / "real.mp4", frames, 2)
    for video in (tmp_path / "real.mp4", run / "data/videos/test-0.mp4"):
        for arguments in (["ground", run, video], ["search", "--run", run, video]):
            cli(*arguments, "the red circle grows")
            assert cli.err.count("knows only the demo's shapes") == (video.stem == "real")


def test_evaluate_predict_and_score_agree_after_the_run_has_moved(run, tmp_path, cli):
    moved = shutil.copytree(run, tmp_path / "moved")
    metrics = json.loads((moved / "metrics.json").read_text())
    evaluated = json.loads(cli("evaluate", moved, "--json"))
    assert evaluated["runs"] == [{name: metrics[name] for name in ("test", "test_wrong_video")}]
    low, high = evaluated["interval"]["R1@0.7"]
    assert low < evaluated["test"]["R1@0.7"] == metrics["test"]["R1@0.7"] < high
    assert f"{metrics['val']['mAP']:.2f} ± 0.00" in cli("evaluate", moved, run, "--split=val")

    truth, out = moved / "data" / "test.jsonl", tmp_path / "out.jsonl"
    unlabelled = tmp_path / "unlabelled.jsonl"
    unlabelled.write_text(truth.read_text().replace("relevant_windows", "ignored"))
    cli("predict", moved, "--annotations", unlabelled, "--out", out)
    assert lines(out) == lines(run / "predictions" / "test.jsonl")
    assert json.loads(cli("score", truth, out, "--json")) == metrics["test"]
    assert "would overwrite" in cli(
        "predict", moved, "--annotations", truth, "--out", truth, fails=True
    )


def test_ground_gives_the_predictions_of_training(run, cli):
    expected = [row for row in lines(run / "predictions" / "test.jsonl") if row["vid"] == "test-1"]
    features, sentences = run / "data/features/test-1.npy", [row["query"] for row in expected]
    answers = map(json.loads, cli("ground", run, features, *sentences, "--json").splitlines())
    grounder = whenwhat.Grounder.load(run)
    video = grounder.encode(np.load(features))
    for answer, row in zip(answers, expected, strict=True):
        assert (answer["vid"], answer["query"]) == (row["vid"], row["query"])
        assert answer["presence"] == pytest.approx(row["presence"], abs=2e-3)
        moments = grounder.ground(video, row["query"])
        np.testing.assert_allclose(answer["pred_relevant_windows"], moments, atol=2e-3)
        np.testing.assert_allclose(moments[0][:2], row["pred_relevant_windows"][0][:2], atol=2e-3)
        assert all(
            iou(*np.array([a[:2], b[:2]])) <= 0.25 for a, b in itertools.combinations(moments, 2)
        )


def test_loading_a_run_changes_no_global_setting(run):
    program = """
import os, sys, jax, whenwhat
Grounder = whenwhat.Grounder
before = dict(jax.config.values), dict(os.environ)
Grounder.load(sys.argv[1])
assert (jax.config.values, os.environ) == before
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    subprocess.run([sys.executable, "-c", program, run], env=environment, check=True)


def test_a_config_may_supply_an_optimiser_and_resume_with_it(tmp_path):
    config = whenwhat.load_config("demo")
    config.update_from_flattened_dict(SMALL | {"train.max_steps": 1, "train.ema": 0})
    config.train.optimizer = lambda schedule: optax.set_to_zero()
    whenwhat.train(config, tmp_path)
    first = load_best(RunFolder(tmp_path))
    config.train.max_steps = 3
    whenwhat.train(config, tmp_path)
    assert lines(tmp_path / "history.jsonl")[-1]["step"] == 3
    state = Checkpoints(RunFolder(tmp_path), None).restored
    chex.assert_trees_all_equal(state["params"]["params"], first["params"])


def test_ground_takes_odd_input_or_says_why_not(run, tmp_path, cli):
    np.save(one_row := tmp_path / "one.npy", np.ones((1, 43)))
    windows = json.loads(cli("ground", run, one_row, "xyzzy", "--json"))["pred_relevant_windows"]
    assert all(0 <= start < end <= 0.5 for start, end, _ in windows)
    assert len(windows) <= 1 and "does not know these words: xyzzy" in cli.err
    assert "has no words" in cli("ground", run, one_row, " ?", fails=True)
    np.save(narrow := tmp_path / "narrow.npy", np.ones((9, 5)))
    assert "narrow.npy is 5 wide" in cli("ground", run, narrow, "a", fails=True)
    assert "is not a run" in cli("ground", tmp_path, narrow, "a", fails=True)


def test_an_interrupted_run_resumes_exactly(run, tmp_path, cli, monkeypatch):
    def crash(progress, step, scores):
        if step > 30:
            raise OSError("power cut")

    with monkeypatch.context() as patch:
        patch.setattr(TrainingMonitor, "end_epoch", crash)
        cli(*command(tmp_path), fails=True)
    cli(*command(tmp_path))
    assert "Resuming from step 25" in cli.err
    chex.assert_trees_all_equal(weights(tmp_path), weights(run))
    histories = [
        [(h["step"], h["loss"]) for h in lines(f / "history.jsonl")] for f in (tmp_path, run)
    ]
    assert histories[0] == histories[1]


def test_several_steps_to_a_dispatch_train_the_same_and_share_checkpoints(run, tmp_path, cli):
    cli(*command(tmp_path, train__steps_per_dispatch=4, train__max_steps=30))
    assert "Steps to a dispatch: up to 4." in cli.err and "each device: none" not in cli.err
    cli(*command(tmp_path))
    assert "Resuming from step 30" in cli.err
    chex.assert_trees_all_close(weights(tmp_path)["params"], weights(run)["params"], atol=1e-3)
    ours, plain = (
        {h["step"]: h["loss"] for h in lines(folder / "history.jsonl") if h["step"] <= 25}
        for folder in (tmp_path, run)
    )
    assert len(plain) > 5 and ours == pytest.approx(plain, rel=1e-5)


def test_a_run_saves_what_was_chosen_and_keeps_it(run, tmp_path):
    saved = json.loads((run / "run.json").read_text())["config"]
    assert (saved["model"]["queries"], saved["train"]["batch_scale"]) == ("dense", 1)

    moved = RunFolder(shutil.copytree(run, tmp_path / "moved"))
    GroundingExperiment.load(moved, {"train.batch_scale": 4}).save(moved, "")
    config = whenwhat.load_config("demo")
    config.update_from_flattened_dict(SMALL)
    kind, given = resolve(config)
    kept = with_own_choices(kind, moved, given)
    assert kept.train.scaled().batch_size == 128 and not kept.unresolved
    with pytest.raises(InputError, match="batch_scale: 1 -> 4"):
        is_finished(kind, RunFolder(run), kept)


def test_none_and_numbers_can_be_set_on_optional_settings():
    config = settings.load_config("custom_gebc")
    texts = {"loss.ridge": "0", "model.width": "32", "data.step": ".5", "decode.no_repeat": "None"}
    settings.override(config, texts)
    chosen = resolve(config)[1].resolved({"loss.ridge": 0.1, "model.width": 64, "model.layers": 2})
    assert (chosen.loss.ridge, chosen.model.width, chosen.model.layers) == (0, 32, 2)
    assert (chosen.data.step, chosen.decode.no_repeat) == (0.5, None)


def test_a_finished_run_is_left_alone(run, cli):
    before = snapshot(run)
    assert "R1@0.5" in cli(*command(run))
    assert "R1@0.5" in cli(*command(run, train__parallelism="pmap"))
    assert "seed: 0 -> 1" in cli(*command(run, seed=1), fails=True)
    with RunFolder(run).lock():
        assert "Another process" in cli(*command(run), fails=True)
    assert snapshot(run) == before


def test_training_stops_when_val_stops_improving(tmp_path, cli, monkeypatch):
    from hlgt_jax.training.dataset import GroundingDataset

    monkeypatch.setattr(
        "hlgt_jax.training.calibration.EVIDENCE_FACTORS", (1.0,)
    )  # one score an epoch
    qualities = itertools.chain([1, 3, 2, 3], itertools.repeat(0))
    monkeypatch.setattr(
        GroundingDataset,
        "mark",
        lambda *_: ItemScores(
            dict.fromkeys(GroundingTask.headline, np.array([next(qualities)])), [], {}
        ),
    )
    cli(*command(tmp_path, train__patience=2))
    scored = [line for line in lines(tmp_path / "history.jsonl") if "val/R1@0.5" in line]
    assert len(scored) == 4 and saved_steps(RunFolder(tmp_path).best)[-1] == scored[1]["step"]


def test_a_batch_depends_only_on_the_seed_and_the_step(run):
    experiment = GroundingExperiment.load(RunFolder(run))
    data = locate_data(experiment.config.data, RunFolder(run))
    examples = experiment.dataset(
        experiment.read(run / "data/train.jsonl", data), data, training=True
    )
    one, four = (Loader(examples, Replicas(devices=jax.devices()[:n]), 48, seed=0) for n in (1, 4))
    *_, straight = one.batches(range(21))
    (resumed,) = four.batches([20])
    flat = functools.partial(jax.tree.map, lambda x: np.asarray(x).reshape(-1, *x.shape[2:]))
    chex.assert_trees_all_equal(flat(straight), jax.tree.map(lambda x: x[:3], flat(resumed)))
    assert not any(x[3].any() for x in jax.tree.leaves(flat(resumed)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: (data / "val.jsonl").unlink(), "val.jsonl does not exist"),
        (lambda data: (data / "features/test-3.npy").unlink(), "no features for 1 of 80 videos"),
        (
            lambda data: np.save(data / "features/val-2.npy", np.ones((48, 7))),
            "val-2.npy is 7 wide",
        ),
        (
            lambda data: (data / "features/recipe.json").write_text('{"backbone": "", "step": 2}'),
            "A step of 2 s contradicts the durations",
        ),
    ],
)
def test_bad_data_stops_a_run_before_it_compiles(run, tmp_path, cli, monkeypatch, damage, message):
    damage(shutil.copytree(run / "data", tmp_path / "data"))
    monkeypatch.setattr(jax, "jit", None)
    assert message in cli(*command(tmp_path), fails=True)


@pytest.mark.parametrize("name", ["tacos", "charades_sta:paper", "activitynet"])
def test_without_data_a_config_says_what_it_needs(name, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = cli("train", f"--config={name}", fails=True)
    assert ".hdf5 does not exist" in error and "github.com/microsoft/VideoX" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.epoch=1", "Did you mean --config.train.epochs?"),
        ("--config.train.epochs=many", "must be a number"),
        ("--config.train.epochs=-1", "config.train.epochs"),
        ("--config.train.max_steps=0", "config.train.max_steps"),
        ("--config.train.max_steps=many", "config.train.max_steps"),
        ("--config.model.width=None", "config.model.width"),
        ("--config.model.queries=matching", "features that share a space"),
        ("--config.loss.cycle=l3", "config.loss.cycle"),
        ("--config.model.queries=sparse", "must be one of dense, matching, formula"),
        ("--config.train.optimizer=adamz", "Optax has no optimiser 'adamz'"),
        ("--config.model.heads=7", "multiple of `heads`"),
        ("--config=demo:papre", "no variant `:papre`"),
        ("--config=nothing.py", "nothing.py is no file"),
    ],
)
def test_bad_settings_are_named(flag, message, tmp_path, cli):
    assert message in cli(
        "train",
        "--config=demo",
        f"--workdir={tmp_path}",
        "--config.data.demo_videos=2",
        flag,
        fails=True,
    )


def test_the_paper_variant_has_the_papers_numbers():
    config = settings.load_config("tacos:paper")
    model, loss, train = config.model, config.loss, config.train
    assert (model.width, model.heads, model.max_rows, model.clip_length) == (1024, 8, 256, 16)
    assert (loss.l1_weight, loss.iou_weight, loss.boundary_weight) == (0.8, 0.5, 0.2)
    assert (train.epochs, train.batch_size, train.learning_rate) == (80, 16, 2e-4)


def test_the_demos_sample_video_answers_like_its_features_and_draws(run, tmp_path, cli):
    row = lines(run / "predictions/test.jsonl")[1]
    video, plot = run / "data/videos/test-0.mp4", tmp_path / "plot.svg"
    answer = json.loads(cli("ground", run, video, row["query"] + " $^$", "--json", "--plot", plot))
    best = np.array([answer["pred_relevant_windows"][0], row["pred_relevant_windows"][0]])
    assert iou(*best) > 0.7
    assert "$^$" in plot.read_text() and "<image" in plot.read_text()
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_an_export_runs_without_this_project(run, tmp_path, cli):
    cli("export", run, tmp_path / "model", "--rows=24")
    text = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes())).mlir_module()
    assert "HIGHEST" in text and "DEFAULT" not in text  # true float32 on a GPU or TPU too
    ids = json.loads((tmp_path / "model.json").read_text())["vocabulary"]
    rows = lines(run / "predictions/test.jsonl")[:3]
    words = np.zeros((3, 64), np.int32)
    for own, row in zip(words, rows, strict=True):
        own[: len(row["query"].split())] = [ids.index(word) for word in row["query"].split()]
    features = [np.load(run / f"data/features/{row['vid']}.npy") for row in rows]
    outputs = run_exported(
        tmp_path / "model",
        features=np.reshape(features, (3, 24, 2, -1)).mean(2),
        rows=np.int32([24] * 3),
        seconds=np.float32([24] * 3),
        words=words,
        word_count=np.int32((words > 0).sum(1)),
    )
    expected = [row["pred_relevant_windows"][0][:2] for row in rows]
    np.testing.assert_allclose(outputs["spans"][:, 0], expected, atol=2e-3)


def test_presence_tells_the_right_video_from_others_and_search_finds_it(run, tmp_path, cli):
    folder, rows = tmp_path / "features", lines(run / "data/test.jsonl")[::3]
    shutil.copytree(run / "data/features", folder, ignore=shutil.ignore_patterns("train*", "val*"))
    (folder / "broken.npy").write_bytes(b"")
    grounder, sentences = whenwhat.Grounder.load(run), [row["query"] for row in rows]
    videos = dict(grounder.encode_all(folder))
    presence = np.array(
        [[a.presence for a in grounder.answer(v, sentences)] for v in videos.values()]
    )
    own = np.array([[row["vid"] == name for row in rows] for name in videos])
    assert len(videos) == 10 and presence[own].mean() > presence[~own].mean() + 0.1

    printed = [*map(json.loads, cli("ground", run, folder, *sentences, "--json").splitlines())]
    assert "broken.npy" in cli.err
    for line, found in zip(printed, grounder.search(videos, sentences), strict=True):
        assert [tuple(moment.values()) for moment in line["moments"]] == found
        for name, start, end, score in found[:1]:
            first = grounder.ground(videos[name], line["query"])[0]
            assert (start, end) == pytest.approx(
                first[:2], abs=1e-2
            ) and score <= first.score + 1e-4
    assert "nothing found" in cli("search", folder, "xyzzy plugh", f"--run={run}")
    among_three = [
        row["vid"] in [m["vid"] for m in p["moments"][:3]]
        for row, p in zip(rows, printed, strict=True)
    ]
    assert np.mean(among_three) > 0.55  # by chance, at most 0.3
    assert "test-0" in cli("ground", run, run / "data/videos", sentences[0])


@pytest.mark.slow
def test_videos_of_very_different_lengths_keep_their_rows_and_give_highlights(
    tmp_path, cli, monkeypatch
):
    """A two-row event is as sharp in 600 rows as in 20."""
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "features").mkdir()
    for index in range(80):
        features = rng.normal(size=(600 if index % 2 else 20, 4)) / 10
        starts = rng.choice(len(features) // 4, 2, replace=False) * 4
        for kind, start in enumerate(starts.tolist()):
            features[start : start + 2, kind] += 1
            truth = {"relevant_windows": [[start, start + 2]], "relevant_clip_ids": [start // 2]}
            sentence = {"vid": str(index), "query": "ab"[kind], "saliency_scores": [[4, 3, 3]]}
            rows.append(json.dumps(sentence | truth))
        np.save(tmp_path / f"features/{index}.npy", features)
    (tmp_path / "all.jsonl").write_text("\n".join(rows))
    monkeypatch.setattr("input_pipeline.batching.padding.WORTH_TOKENS", 20_000)
    data = {
        "demo_videos": 0,
        "train": tmp_path / "all.jsonl",
        "features": tmp_path / "features",
        "step": 1,
        "highlights": True,
        "held_out": 0.2,
    }
    settings = {f"data__{name}": value for name, value in data.items()}
    cli(
        *command(
            tmp_path / "run", model__max_rows=None, model__centre=True, train__epochs=12, **settings
        )
    )
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["val"]
    assert min(scores["R1@0.5"], scores["HL-VeryGood-Hit1"]) > 90

    cli(
        "predict",
        tmp_path / "run",
        "--annotations",
        tmp_path / "all.jsonl",
        "--out",
        tmp_path / "s.zip",
        "--submission",
    )
    with zipfile.ZipFile(tmp_path / "s.zip") as archive:
        assert archive.namelist() == ["hl_val_submission.jsonl", "hl_test_submission.jsonl"]
        short, _, long = map(json.loads, archive.read("hl_test_submission.jsonl").splitlines()[:3])
    assert [len(row["pred_saliency_scores"]) for row in (short, long)] == [10, 300]
