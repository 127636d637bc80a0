"""`check`, odd data that must train, and the other places that data can come from."""

import concurrent.futures
import json

import chex
import numpy as np
import pytest

import whenwhat
from input_pipeline.demo.files import write_demo
from tests.support.small_runs import command, lines, snapshot
from whenwhat.checking import check_data, resolve
from whenwhat_core.runs.folder import RunFolder

TRAIN = """video,start,end,sentence,duration
-dash,0,150,the whole video,150
a.b.c,2,99,runs over,20
a.b.c,9,4,reversed,20
a.b.c,30,40,wholly past,20
0012,0,1,one row,1
"""
VAL = "video,start,end,sentence\n0012,0,1,xyzzy plugh\n1e5,3,3,empty\n1e5,,,no span\n1e5,1,4,?\n"
ROWS = {"-dash": (150, 148), "a.b.c": (20, 20), "0012": (1, 1), "1e5": (9, 9)}


@pytest.fixture
def data(tmp_path, write):
    for stream, name in enumerate(("rgb", "flow")):
        (tmp_path / name).mkdir()
        for video, rows in ROWS.items():
            values = np.random.default_rng(0).normal(size=(rows[stream], 4)) * (video != "1e5")
            np.save(tmp_path / name / f"{video}.npy", values)
    return {
        "data__demo_videos": 0,
        "data__train": write("train.csv", TRAIN),
        "data__val": write("val.csv", VAL),
        "data__features": f"{tmp_path}/rgb,{tmp_path}/flow",
        "data__word_vectors": write("glove.txt", "the 1 2\nwhole 3 4\nvideo 5 6\nrow 7 8\n"),
        "data__step": 1,
        "train__epochs": 1,
    }


def check(cli, folder, fails=False, **settings):
    cli("check", *command(folder, **settings)[1:], "--json", fails=fails)
    return json.loads(cli.out)


def test_check_lists_every_repair_and_train_does_too(data, tmp_path, cli):
    report = check(cli, tmp_path / "run", **data)
    assert not (tmp_path / "run").exists()
    assert report["counts"] == [
        "train: 5 annotations of 3 videos",
        "val: 4 annotations of 2 videos",
    ]
    expected = {
        "train.csv: spans that overrun": ["qid 1", "qid 3"],
        "train.csv: reversed or empty": ["qid 2", "qid 3"],
        "val.csv: reversed or empty": ["qid 1"],
        "val.csv: sentences with no span": ["qid 2"],
        "videos that are in both train and val": ["0012"],
        "of 10 training words": ["one", "over", "past", "reversed", "runs", "wholly"],
        "val and test words": ["empty", "no", "plugh", "span", "xyzzy"],
        "train: videos whose streams differ": ["-dash"],
        "train: sentences left out": ["qid 2", "qid 3"],
        "val: videos whose features are all zero": ["1e5"],
        "val: sentences with no words": ["qid 3"],
    }
    found = report["findings"]
    assert {s: v for s in expected for what, v in found.items() if what.startswith(s)} == expected
    assert len(found) == len(expected)

    before = snapshot(tmp_path)
    cli(*command(tmp_path / "run", **data))
    assert snapshot(tmp_path).items() >= before.items()
    assert {path.relative_to(tmp_path).parts[0] for path in snapshot(tmp_path).keys() - before} == {
        "run"
    }
    assert json.loads((tmp_path / "run/audit.json").read_text()) == found
    assert lines(tmp_path / "run/history.jsonl")[-1]["skipped_steps"] == 0
    predictions = lines(tmp_path / "run/predictions/val.jsonl")
    assert [row["vid"] for row in predictions] == ["0012", "1e5", "1e5", "1e5"]
    # Of three labelled sentences, the empty span is a miss and the one-row video a hit.
    assert 33 < json.loads((tmp_path / "run/metrics.json").read_text())["val"]["R5@0.1"] < 67


def test_check_names_all_unusable_features_at_once(data, tmp_path, cli):
    np.save(tmp_path / "rgb/-dash.npy", np.full((150, 4), np.inf))
    np.save(tmp_path / "flow/a.b.c.npy", np.zeros((0, 4)))
    (tmp_path / "rgb/1e5.npy").write_bytes(b"")
    first, second = check(cli, tmp_path / "run", fails=True, **data)["findings"][
        "train: unusable features"
    ]
    assert "-dash.npy: row 0 holds NaN" in first and "a.b.c.npy" in second
    assert "val: " in cli.err and "1e5.npy is not a .npy" in cli.err


def test_a_rate_of_rows_that_is_out_of_line_is_listed(data, tmp_path, cli, write):
    train = write("train.csv", TRAIN.replace(",150\n", ",15\n"))
    report = check(
        cli, tmp_path, **data | {"data__step": None, "data__train": train, "data__val": train}
    )
    assert [v for what, v in report["findings"].items() if "rows a second" in what] == [
        ["-dash"]
    ] * 2


def splits_of(name, folder, **data):
    config = whenwhat.load_config(name)
    config.data.update(demo_videos=8, **data)
    return check_data(*resolve(config), RunFolder(folder), begun=False).splits


def batches_of(splits):
    groups = [(s, rows) for s in splits.values() for rows in s.arrange(np.random.default_rng(0))]
    return [split.load(rows, slice(None)) for split, rows in groups]


@pytest.mark.parametrize("name", ["demo", "demo_gebc"])
def test_the_tfds_source_gives_the_batches_of_the_store(name, tmp_path):
    import tensorflow_datasets as tfds

    expected = batches_of(splits_of(name, tmp_path))
    for _ in ("built", "reused"):
        splits = splits_of(name, tmp_path, source="tfds", tfds_dir=str(tmp_path / "tfds"))
        chex.assert_trees_all_equal(batches_of(splits), expected)
    folders = list(tmp_path.glob("tfds/*/*/1.0.0"))
    records = [r for f in folders for r in tfds.builder_from_directory(f).as_data_source("videos")]
    (record,) = [record for record in records if record["video"] == b"val-0"]
    text = lines(tmp_path / "data/val.jsonl")[0]["query"] if name == "demo" else "val-0_0"
    assert len(records) == 12 and text in str(record["annotations"])


def test_two_runs_may_prepare_one_store_at_once(tmp_path):
    write_demo(tmp_path / "data", 8)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: batches_of(splits_of("demo", tmp_path)), range(2))
    chex.assert_trees_all_equal(first, second, batches_of(splits_of("demo", tmp_path)))


def test_a_bucket_is_not_taken_for_a_local_folder(cli, capsys):
    with pytest.raises(SystemExit):
        cli("extract", "videos", "--backbone=demo", "--out=gs://b/features")
    assert "must be a path on this machine" in capsys.readouterr().err


def test_checkpoints_and_records_on_s3_are_refused_with_the_way_round(tmp_path, cli):
    for arguments in (command("s3://b/run"), command(tmp_path, data__tfds_dir="s3://b/tfds")):
        assert "aws s3 sync" in cli(*arguments, fails=True)
    with pytest.raises(whenwhat.InputError, match="aws s3 sync"):
        whenwhat.train(whenwhat.load_config("demo"), "s3://b/run")
    assert not any(tmp_path.iterdir())
