"""`compare` and the list of errors, on run folders and predictions that are written by hand."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gebc_jax.training import metrics as caption_metrics
from gebc_jax.training.predictions import Prediction as Captions
from hlgt_jax.training import metrics
from hlgt_jax.training.predictions import Prediction
from input_pipeline.annotations.records import Boundary, Sentence
from tests.support.small_runs import lines
from whenwhat.plots import learning_curves
from whenwhat.prediction_files import write_errors
from whenwhat_core.io.files import write_json_lines
from whenwhat_core.runs.folder import Manifest, RunFolder
from whenwhat_core.runs.versions import source_digest

VIDEOS = 100  # each has one sentence, which happens from 0 to 4 s


def example(n):
    return {"qid": n, "vid": f"v{n}", "query": f"sentence {n}"}


def predictions(path, hits):
    """Right for the first `hits` videos."""
    windows = ([[0, 4, 1] if n < hits else [5, 9, 1]] for n in range(VIDEOS))
    rows = (example(n) | {"pred_relevant_windows": each} for n, each in enumerate(windows))
    write_json_lines(Path(path), rows)
    return path


def run(name, hits, seed=0, digest="same", train=None, **model):
    folder = RunFolder(name)
    data = {"train": str(Path("val.jsonl").absolute()), "val": str(Path("val.jsonl").absolute())}
    config = {"task": "grounding", "seed": seed, "data": data, "train": train or {}}
    folder.write_manifest(Manifest(config | {"model": {"width": 8} | model}, {}, (), digest))
    predictions(folder.predictions / "val.jsonl", hits)
    write_json_lines(folder.history_file, [{"epoch": 1, "loss": 2, "val/R1@0.5": hits}])
    folder.metrics_file.write_text("{}")
    return name


@pytest.fixture(autouse=True)
def _annotations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = {"duration": 10, "relevant_windows": [[0, 4]]}
    write_json_lines(Path("val.jsonl"), (example(n) | truth for n in range(VIDEOS)))


def rows(cli, *arguments):
    return json.loads(cli("compare", *arguments, "--json"))["rows"]


def test_seeds_share_a_row_and_intervals_are_paired(cli):
    runs = run("a0", 48), run("wide", 56, width=16), run("a1", 52, 1, train={"checkpoint_every": 9})
    base, wide, theirs = rows(cli, *runs, predictions("theirs.jsonl", 50))
    assert (base["names"], base["seeds"], base["difference"]) == (["a0", "a1"], [0, 1], None)
    assert [row["settings"] for row in (base, wide, theirs)] == [
        {"model.width": 8},
        {"model.width": 16},
        {},
    ]
    assert (base["scores"]["R1@0.5"], base["spread"]["R1@0.5"]) == pytest.approx((50, 8**0.5))
    assert base["interval"]["R1@0.5"] == pytest.approx([50 - 9.6, 50 + 9.6], abs=1.3)
    # Four videos gain a half and four a whole hit: 6 points, with a standard error of 2.15.
    assert wide["difference"]["R1@0.5"] == pytest.approx(6)
    assert wide["difference_interval"]["R1@0.5"] == pytest.approx([6 - 4.2, 6 + 4.2], abs=0.8)
    assert theirs["difference"]["R1@0.5"] == 0
    assert "50.00 ± 2.83" in cli("compare", *runs) and "+6.00 (+" in cli.out


def test_other_code_or_annotations_make_another_row(cli):
    manifest = json.loads((file := Path(run("old", 1), "run.json")).read_text())
    del manifest["versions"], manifest["folder"]
    file.write_text(json.dumps(manifest))
    old, new = rows(cli, "old", run("new", 1))
    assert old["settings"] == {"code": "unknown"} != new["settings"] and not cli.err
    assert rows(cli, "new", run("edited", 1, digest="other"))[1]["settings"] == {
        "annotations": "other"
    }


def test_evaluate_does_not_average_other_settings(cli):
    error = cli("evaluate", run("a", 1), run("b", 1, seed=1, width=16), fails=True)
    assert "differ in model.width, so" in error and "whenwhat compare" in error
    assert "Name one run" in cli("evaluate", "a", "a", "--errors=e.csv", fails=True)
    assert "overwrite" in cli("evaluate", "a", "--errors=val.jsonl", fails=True)


def test_names_and_settings_stay_text_in_every_form(cli):
    runs = run("=a|b_1", 50, note="*x* & 5%"), run("[c]", 60, note="<b>\n$y$ --z")
    for ending in ("csv", "md", "tex", "json"):
        cli("compare", *runs, f"--out=table.{ending}")
    first, second = csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines(True))
    assert (first["name"], second["model.note"]) == ("'=a|b_1", "<b>\n$y$ --z")
    assert float(second["mAP difference"]) == pytest.approx(10) and not first["mAP difference"]
    for cell in (r"| =a\|b\_1 ", r" \*x\* \& 5% |", r"| \[c\] ", r" \<b\> \$y\$ --z |"):
        assert cell in Path("table.md").read_text()
    for cell in (r"=a\textbar{}b\_1", r"{*}x{*} \& 5\% &", "{[}c]", r"\$y\$ -{}-z &"):
        assert cell in Path("table.tex").read_text()
    assert json.loads(Path("table.json").read_text())["rows"] == rows(cli, *runs)


def test_the_plot_has_a_colour_for_each_row_and_a_line_for_each_seed(cli):
    runs = run("_a$", 40), run("a1", 42, seed=1), run("$b^$", 60, width=16)
    with Path("a1/history.jsonl").open("a") as file:
        file.write('{"epoch": 2, "lo')  # still being written
    cli("compare", *runs, predictions("theirs.jsonl", 1), "--out=curves.svg")
    assert "leaves out theirs.jsonl" in cli.err and "<!-- _a$ -->" in Path("curves.svg").read_text()
    files = [RunFolder(name).history_file for name in runs]
    drawn = learning_curves({"a": files[:2], "b": files[2:]}, ["R1@0.5"]).axes[1].lines
    assert [(line.get_color(), *line.get_ydata()) for line in drawn] == [
        ("C0", 40),
        ("C0", 42),
        ("C1", 60),
    ]


def test_captions_are_compared_too(cli, write):
    header = "boundary_id,video,timestamp,subject,status_before,status_after\n"
    truth = write("truth.csv", header + "".join(f"{n},v{n},1,a b,c,d\n" for n in range(6)))
    half = write("half.csv", header + "".join(f"{n},v{n},1,a b,c,d\n" for n in range(3)))
    _, row = rows(cli, truth, half, "--annotations", truth)
    assert row["difference"]["ROUGE_L"] == pytest.approx(-50)
    assert f"{half}: boundaries with no prediction" in cli.err
    assert "is for captioning, but a for grounding" in cli("compare", half, run("a", 1), fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("p.jsonl", "give --annotations"),
        ("a absent.jsonl", "absent.jsonl does not exist"),
        ("a mistyped/run", "mistyped/run is no run and no file"),
        ("a val.jsonl", "val.jsonl, line 1: Object missing required field"),
        ("a other.jsonl", "Scoring other.jsonl on the val split of a: The predictions have qid x"),
        ("a --split=test", "a has no labelled test split"),
        ("a --out=table.docx", "table.docx should end in one of"),
        ("a --out=a/metrics.json", "would overwrite part of the run"),
        ("a --out=notes.md", "a file that whenwhat did not write"),
        ("p.jsonl --annotations=val.jsonl --out=c.png", "Only runs have curves"),
    ],
)
def test_bad_input_is_named(cli, write, arguments, message):
    run("a", 1), predictions("p.jsonl", 1), write("notes.md", "mine")
    write("other.jsonl", '{"qid": "x", "pred_relevant_windows": []}')
    assert message in cli("compare", *arguments.split(), fails=True)


def test_saved_predictions_need_no_jax():
    program = "import sys, whenwhat.cli as cli; sys.exit(cli.main() or 'jax' in sys.modules)"
    arguments = ["compare", run("a", 1), predictions("p.jsonl", 2), "--out=table.md"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, env=environment)


def test_a_run_that_moves_alone_keeps_its_data(cli):
    shutil.move(run("a", 30), "a-renamed")
    shutil.copytree("a-renamed", "archive/2020/a")
    (row,) = rows(cli, "archive/2020/a", "a-renamed")
    assert row["scores"]["R1@0.5"] == pytest.approx(30) and not cli.err


def test_the_digest_of_the_code_follows_its_content(tmp_path):
    (file := tmp_path / "hlgt_jax/heads/a.py").parent.mkdir(parents=True)
    digests = []
    for content in (b"x = 1\n", b"x = 1\r\n", b"x = 2\n"):
        file.write_bytes(content)
        digests.append(source_digest(tmp_path))
    assert digests[0] == digests[1] != digests[2]


def test_errors_list_the_nearest_true_span_worst_first():
    spans = ((0, 4), (10, 14))
    sentences = [Sentence(n, "v", "=1+1", spans, None) for n in range(4)]
    windows = {0: [(10, 12, 0.9), (0, 4, 0.1)], 1: [(15, 16)], 2: [(0, 4, 0.5)]}
    found = [Prediction(qid=n, pred_relevant_windows=each) for n, each in windows.items()]
    write_errors(Path("errors.csv"), "grounding", metrics.mark(sentences, found))
    assert [*csv.reader(Path("errors.csv").read_text("utf-8-sig").splitlines())][1:] == [
        ["1", "v", "'=1+1", "0.0", "10", "14", "2", "15", "16", ""],
        ["3", "v", "'=1+1", "0.0", "0", "4", "2", "", "", ""],
        ["0", "v", "'=1+1", "50.0", "10", "14", "2", "10", "12", "0.9"],
        ["2", "v", "'=1+1", "100.0", "0", "4", "2", "0", "4", "0.5"],
    ]


def test_errors_list_captions_worst_first():
    truth = [Boundary(n, "v", 1, 0, 2, None, (n, f"{n} x", f"{n} y"), None) for n in "abc"]
    found = [Captions("a", "a", "a x", "a y"), Captions("b", "b", "no", "no")]
    write_errors(Path("errors.jsonl"), "captioning", caption_metrics.mark(truth, found))
    listed = lines(Path("errors.jsonl"))
    assert [(row["true_status_after"], row["predicted_status_after"]) for row in listed] == [
        ("c y", None),
        ("b y", "no"),
        ("a y", "a y"),
    ]
    assert [row["ROUGE_L"] for row in listed] == pytest.approx([0, 100 / 3, 100])
