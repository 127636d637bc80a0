"""What commands may write to, and what they write there."""

import csv
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import whenwhat
from gebc_jax.training.predictions import Prediction as Captions
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.boundaries import read_boundaries
from tests.support.small_runs import SMALL_CAPTIONER
from whenwhat.checking import check_data, resolve
from whenwhat.outputs import check_output, write_result
from whenwhat.prediction_files import read_predictions, write_predictions
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import write_output
from whenwhat_core.runs.folder import Manifest, RunFolder
from whenwhat_core.runs.weights import save_weights
from whenwhat_core.training.random import random_key

FILES = """
train.json durations.csv glove.txt rgb/a.npy rgb/recipe.json flow.h5 other/a.npy elsewhere.npy
new_before.json new_after.json Charades_v1_test.csv kitchen.json
run/weights.safetensors run/predictions/val.jsonl run/checkpoints/best/1 second/metrics.json
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Data and two runs that hold no model, so that only a refusal before any work can pass."""
    monkeypatch.chdir(tmp_path)
    for path in map(tmp_path.joinpath, FILES.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"mine": true}')
    data = {
        "train": f"{tmp_path}/train.json:train",
        "durations": f"{tmp_path}/durations.csv",
        "word_vectors": f"{tmp_path}/glove.txt",
        "features": [f"{tmp_path}/rgb", f"{tmp_path}/flow.h5"],
    }
    for name in ("run", "second"):
        RunFolder(name).write_manifest(Manifest({"data": data}, {}, (), ""))
    (tmp_path / "rgb/b.npy").symlink_to(tmp_path / "elsewhere.npy")
    (tmp_path / "rgb/loop").symlink_to(tmp_path / "rgb")
    (tmp_path / "shortcut").symlink_to(tmp_path / "second")
    return tmp_path


PREDICT = ("predict", "run", "--annotations=new_before.json", "--features=other", "--out")


@pytest.mark.parametrize(
    "out",
    [
        *(name for name in FILES.split()),
        *("run/run.json", "run/predictions/test.jsonl", "shortcut/history.jsonl"),
        "rgb/../second/run.json",
    ],
)
def test_predict_keeps_its_inputs_and_every_run(project, cli, out):
    assert "would overwrite" in cli(*PREDICT, out, fails=True)
    assert "would overwrite" in cli(*PREDICT, out, "--submission", fails=True)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("target", ["train.json", "rgb/a.npy", "run/checkpoints/best/1"])
def test_a_link_does_not_hide_what_it_leads_to(project, cli, link, target):
    link(project / target, "out.png")
    assert "would overwrite" in cli(*PREDICT, "out.png", fails=True)
    assert "would overwrite" in cli("export", "run", "out.png", fails=True)
    assert "would overwrite" in cli("ground", "run", "a.npy", "x", "--plot=out.png", fails=True)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("kitchen", "kitchen.json would overwrite a file that whenwhat did not write"),
        ("run/run", "part of the run"),
        ("second/metrics", "part of the run"),
        ("train", "train.json would overwrite"),
        ("rgb", "is a folder"),
        ("glove.txt/model", "no writable folder"),
        (os.devnull, "must be a plain file"),
    ],
)
def test_export_minds_its_description_too(project, cli, out, message):
    assert message in cli("export", "run", out, fails=True)
    assert (project / "kitchen.json").read_text() == '{"mine": true}'


@pytest.mark.parametrize("name", ["new/out.jsonl", "run/mine.jsonl", "run/data/a", "rgb/plot.png"])
def test_our_own_file_is_replaced_until_someone_changes_it(project, name):
    for content in (b"first", b"second"):
        check_output(project / name, runs=["run"])
        write_result(project / name, content)
    assert (project / name).read_bytes() == b"second"
    with pytest.raises(InputError, match="which this command or its run needs"):
        check_output(project / name, [project / name])
    (project / name).write_bytes(b"corrected")
    with pytest.raises(InputError, match="has been changed since"):
        write_result(project / name, b"third")
    assert (project / name).read_bytes() == b"corrected"


@pytest.mark.parametrize(
    "command",
    [
        ("caption", "run", "--video=kitchen.mp4", "--out", "kitchen.vtt"),
        ("search", "kitchen.mp4", "x", "--out", "kitchen.vtt"),
        ("ground", "run", "kitchen.mp4", "x", "--plot", "photo.png"),
        (*PREDICT, "notes.jsonl"),
        ("export", "run", "model"),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(project, cli, command):
    (project / command[-1]).write_text("mine")
    assert "whenwhat did not write" in cli(*command, fails=True)
    assert (project / command[-1]).read_text() == "mine"


def test_a_symlink_is_written_through_and_nothing_else_is_touched(tmp_path, write):
    target, bystander = write("target", "old"), write(".target.partial", "mine")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_output(link, b"new")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"link": "new", "target": "new", bystander.name: "mine"}


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        check_output(pipe)
        write_output(pipe, b"through")
        assert reader.read() == b"through" and pipe.is_fifo()


def test_standard_output_is_written_through_even_if_it_appends_to_a_file(tmp_path, write):
    (link := tmp_path / "out").symlink_to("/dev/stdout")
    program = "import sys, pathlib, whenwhat_core.io.files as f\n"
    program += "f.write_output(pathlib.Path(sys.argv[1]), b'new')"
    with (log := write("log", "old ")).open("ab") as file:
        subprocess.run([sys.executable, "-c", program, link], stdout=file, check=True)
    assert log.read_text() == "old new"


TEXTS = ["=1+1", "-abc", "+x", "@y", "'=quoted", "it's", 'a, "b";\nc', "开门"]


def cells(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_spans_as_csv_hold_no_formula_and_read_back_in_any_order(tmp_path):
    windows = [(1.234, 5.0, 0.25), (0.0, 2.5, 1e-06)]
    predictions = [
        Prediction(qid=text, vid=text, query=text, pred_relevant_windows=windows[: index % 3])
        for index, text in enumerate(TEXTS)
    ]
    write_predictions(path := tmp_path / "out.CSV", "grounding", predictions)
    header, *rows = cells(path)
    assert header == ["qid", "video", "sentence", "rank", "start", "end", "score", "presence"]
    assert rows[1] == ["'-abc"] * 3 + ["1", "1.234", "5.0", "0.25", ""]
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *reversed(rows)])
    task, read = read_predictions(path)
    assert task == "grounding"
    assert [(p.qid, p.vid, p.pred_relevant_windows) for p in reversed(read)] == [
        (p.qid, p.vid, p.pred_relevant_windows) for p in predictions
    ]


def test_captions_as_csv_hold_no_formula_and_read_back(tmp_path):
    predictions = [Captions(text, text, "", "/0") for text in TEXTS]
    write_predictions(path := tmp_path / "out.csv", "captioning", predictions)
    assert not [cell for row in cells(path) for cell in row if cell.startswith(tuple("=+-@"))]
    assert read_predictions(path) == ("captioning", predictions)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("qid,start,end\n0,1,", "line 2: give both start and end"),
        ("qid,start,end\n0,1,1e99", "line 2: Expected"),
        ("qid,start,end\n", "holds no predictions"),
        ("video,start,end,sentence\na,1,2,x", "no column named qid"),
        ("boundary_id,subject\na,x", "no column named before or after"),
    ],
)
def test_a_bad_sheet_of_predictions_is_refused(write, content, message):
    with pytest.raises(InputError, match=message):
        read_predictions(write("out.csv", content))


@pytest.fixture
def run(tmp_path):
    """A tiny captioner with random weights, which is quicker to make than a trained one."""
    config, folder = whenwhat.load_config("demo_gebc"), RunFolder(tmp_path / "run")
    config.update_from_flattened_dict(SMALL_CAPTIONER | {"model.label": False})
    checked = check_data(*resolve(config), folder, begun=False)
    experiment, train = checked.experiment, checked.splits["train"]
    experiment.save(folder, checked.data_digest)
    example = jax.tree.map(lambda x: x[0], train.load(train.arrange(None)[0][:1], slice(1)))
    shapes = jax.eval_shape(experiment.task.init, random_key(0), example, {})
    rng = np.random.default_rng(0)
    save_weights(folder, jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes))
    return folder.folder


def test_a_run_predicts_csv_exports_twice_and_captions_several_moments(run, tmp_path, cli):
    test, out = run / "data/test_boundaries.json", tmp_path / "out.csv"
    cli("predict", run, "--annotations", test, "--out", out)
    assert [row[0] for row in cells(out)[1:]] == [each.id for each in read_boundaries(test)]
    assert "CIDEr" in cli("score", test, out) and not cli.err
    assert "part of the run" in cli("predict", run, "--annotations=x", "--out", test, fails=True)

    cli("export", run, tmp_path / "model")
    (tmp_path / "model").write_bytes(b"")
    cli("export", run, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size > 0

    video = run / "data/features/test-0.npy"
    answers = cli("caption", run, "--video", video, "--at", 2, "--at", 4.2, "--json")
    assert [json.loads(line)["timestamp"] for line in answers.splitlines()] == [2, 4.2]
