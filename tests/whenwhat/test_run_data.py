"""A run knows its data: which videos it held out, and whether its annotations have changed."""

import json
import shlex
import shutil

import numpy as np
import pytest

import whenwhat
from input_pipeline.demo.files import write_demo
from tests.support.small_runs import command, lines, snapshot
from whenwhat.checking import check_data, resolve
from whenwhat.cli import main
from whenwhat_core.runs.folder import RunFolder


def write_sheet(path, data, videos):
    rows = [row for row in lines(data / "train.jsonl") if row["vid"] in videos]
    cells = ("{},{},{},{}\n".format(r["vid"], *r["relevant_windows"][0], r["query"]) for r in rows)
    path.write_text("video,start,end,sentence\n" + "".join(cells))


def train(folder, name="run", **changes):
    data = {"train": folder / "sheet.csv", "test": folder / "test.jsonl", "demo_videos": 0}
    data |= {"features": folder / "data/features", "held_out": 0.2}
    settings = {f"data__{key}": value for key, value in data.items()}
    return command(folder / name, train__epochs=1, **settings | changes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on the first five of twenty videos, so that its val is one video."""
    folder = tmp_path_factory.mktemp("sheet")
    write_demo(folder / "data", 20)
    write_sheet(folder / "sheet.csv", folder / "data", [f"train-{n}" for n in range(5)])
    shutil.copy(folder / "data/test.jsonl", folder)
    assert main(train(folder)) == 0
    shutil.copytree(folder, folder.with_name("sheet-as-trained"))
    return folder


@pytest.fixture
def folder(trained):
    yield trained
    shutil.rmtree(trained)
    shutil.copytree(trained.with_name("sheet-as-trained"), trained)


def add_videos(folder):
    write_sheet(folder / "sheet.csv", folder / "data", [f"train-{n}" for n in range(20)])


def test_new_rows_are_refused_with_a_command_that_trains_on_them(folder, cli):
    old = RunFolder(folder / "run").read_data_record()
    add_videos(folder)
    before = snapshot(folder / "run")
    error = cli(*train(folder), fails=True)
    assert "annotations have changed" in error and snapshot(folder / "run") == before

    program, *arguments = shlex.split(error.splitlines()[-1])
    assert program == "whenwhat"
    cli(*arguments)
    new = RunFolder(folder / "run-2").read_data_record()
    assert len(new.held_out) == 4 and len(new.trained_on) == 16
    assert set(old.held_out) < set(new.held_out) and set(old.trained_on) < set(new.trained_on)


def test_evaluate_scores_the_videos_that_were_held_out_after_an_edit(folder, cli):
    expected = json.loads((folder / "run/metrics.json").read_text())["val"]
    add_videos(folder)
    assert json.loads(cli("evaluate", folder / "run", "--split=val", "--json"))["val"] == expected

    (folder / "run/splits.json").unlink()  # as in format 1
    assert "annotations have changed" in cli("evaluate", folder / "run", "--split=val", fails=True)


@pytest.mark.parametrize("original", ["gone", "changed"])
@pytest.mark.parametrize("records_its_folder", [True, False])
def test_a_run_that_is_copied_with_its_data_uses_the_copy(
    folder, tmp_path, cli, original, records_its_folder
):
    copy = shutil.copytree(folder, tmp_path / "elsewhere/copy")
    if not records_its_folder:  # as in formats 1 and 2
        manifest = json.loads((copy / "run/run.json").read_text())
        del manifest["folder"], manifest["versions"]
        (copy / "run/run.json").write_text(json.dumps(manifest))
    if original == "gone":
        shutil.rmtree(folder / "data")
        (folder / "sheet.csv").unlink()
    else:
        add_videos(folder)
        (folder / "test.jsonl").write_text("not the run's any more")
    cli(*train(copy))
    assert "already finished" in cli.err
    assert "data.features" in cli(*train(copy, data__features=copy / "data/videos"), fails=True)
    if records_its_folder or original == "gone":
        (row,) = json.loads(cli("compare", copy / "run", "--json"))["rows"]
        assert row["scores"] == json.loads((copy / "run/metrics.json").read_text())["test"]
        assert f"data.features={copy / 'data/features'}" in cli.err


def test_a_copy_evaluates_and_resumes_and_says_that_the_code_has_changed(folder, tmp_path, cli):
    copy, errors = shutil.copytree(folder, tmp_path / "copy"), tmp_path / "errors.jsonl"
    shutil.rmtree(folder / "data")
    manifest = json.loads((copy / "run/run.json").read_text())
    (now,) = manifest["versions"]
    assert now["numpy"] == np.__version__
    manifest["versions"] = [before := now | {"code": "older", "jax": "0.1"}]
    (copy / "run/run.json").write_text(json.dumps(manifest))

    scores = json.loads(cli("evaluate", copy / "run", "--json", "--errors", errors))["test"]
    assert scores == json.loads((copy / "run/metrics.json").read_text())["test"]
    assert f"code older -> {now['code']}, jax 0.1 -> {now['jax']}." in cli.err
    overlaps = [line["IoU"] for line in lines(errors)]
    assert overlaps == sorted(overlaps) and np.mean(overlaps) == pytest.approx(scores["mIoU"])

    (copy / "run/metrics.json").unlink()  # as if it had been stopped
    (row,) = json.loads(cli("compare", copy / "run", "--json"))["rows"]
    assert row["scores"] == scores and "Predicting with" in cli.err
    cli(*train(copy))
    assert "have changed since" in cli.err
    manifest = json.loads((copy / "run/run.json").read_text())
    assert manifest["versions"] == [before, now] and manifest["folder"] == str(copy / "run")
    cli(*train(copy))
    assert "have changed since" not in cli.err and "has moved" not in cli.err


def test_new_test_annotations_are_scored_and_missing_files_change_nothing(folder, cli):
    kept = (folder / "test.jsonl").read_text().splitlines()[:3]
    (folder / "test.jsonl").write_text("\n".join(kept))
    weights = (folder / "run/weights.safetensors").read_bytes()
    cli(*train(folder))
    assert len(lines(folder / "run/predictions/test.jsonl")) == 3
    assert (folder / "run/weights.safetensors").read_bytes() == weights
    assert "not calibrated" in cli.err
    (folder / "sheet.csv").unlink()
    cli(*train(folder))
    assert "already finished" in cli.err


def test_a_val_of_one_video_gives_no_interval_and_no_calibration(folder, cli):
    summary = json.loads(cli("evaluate", folder / "run", "--split=val", "--json"))
    assert summary["interval"] is None and "calibration_error" not in summary
    assert "too few videos" in cli("evaluate", folder / "run", "--split=val")
    fit = whenwhat.Grounder.load(folder / "run").params["calibration"]
    assert {name: each.tolist() for name, each in fit.items()} == {
        "best": [1, 0],
        "others": [1, 0],
        "presence": [1, 0],
        "trust": [1],
    }


@pytest.mark.parametrize("other", ["{}.mp4", "2023/{}", "./2023/{}.mp4"])
def test_two_spellings_of_a_video_are_in_one_split(tmp_path, write, other):
    (tmp_path / "features/2023").mkdir(parents=True)
    sheet = "video,start,end,sentence\n"
    for n in range(8):
        np.save(tmp_path / f"features/2023/clip{n}.npy", np.ones((9, 2)))
        sheet += f"clip{n},1,2,video{n}\n{other.format(f'clip{n}')},3,4,video{n}\n"
    config = whenwhat.load_config("custom")
    config.data.update(
        train=str(write("a.csv", sheet)), features=str(tmp_path / "features"), step=1, held_out=0.5
    )
    splits = check_data(*resolve(config), RunFolder(tmp_path / "run"), begun=False).splits
    train, val = ({s.text for s in splits[name].sentences} for name in ("train", "val"))
    assert len(train) == len(val) == 4 and not train & val
