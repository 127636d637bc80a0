"""Parsing arguments, and printing anyone's text."""

import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

import whenwhat
from whenwhat import plots
from whenwhat.cli.parsing import parse
from whenwhat.cli.process import COMMANDS
from whenwhat.cli.report import evaluation_tables

HOSTILE = "a\x1b[2J\x07\x9b\u202eb"
SHOWN = r"a\u001b[2J\u0007\u009b\u202eb"


@pytest.mark.parametrize(
    "arguments",
    ["RUN --at 2 --at 4.2", "RUN --at 2 4.2", "--at=2 4.2 RUN", "--at 2 4.2 RUN --beam 3"],
)
def test_caption_takes_several_moments(arguments):
    args = parse(COMMANDS, ["caption", *arguments.split()])
    assert (args.runs, args.at) == (["RUN"], [2, 4.2])


def test_neighbours_are_for_one_moment(cli):
    assert "one moment" in cli("caption", "RUN", "--at", 2, 4, "--previous=0", fails=True)


def test_a_value_that_a_later_one_replaces_is_named(caplog):
    args = parse(COMMANDS, ["evaluate", "RUN", "--features=rgb", "--features", "flow"])
    assert args.features == "flow"
    args = parse(COMMANDS, ["train", "--config=a", "--config=a", "--config.x=1", "--config.x=2"])
    assert args.overrides == {"x": "2"}
    assert caplog.messages == [
        "--features is given twice: flow is used, and not rgb.",
        "--config.x is given twice: 2 is used, and not 1.",
    ]


def test_a_sentence_that_is_not_utf8_becomes_text():
    args = parse(COMMANDS, ["ground", "RUN", "a.mp4", os.fsdecode(b"caf\xe9"), "café"])
    assert args.sentences == [r"caf\xe9", "café"]


def test_errors_and_warnings_show_control_characters_as_text(write, cli, capsys):
    truth = write("truth.csv", f"qid,video,start,end,sentence\n{HOSTILE},v,1,2,x\n1,v,1,2,x")
    cli("score", truth, write("p.jsonl", '{"qid": 1, "pred_relevant_windows": []}'))
    assert f"count as misses (1): qid {SHOWN}\n" in cli.err
    error = cli("score", truth, HOSTILE + os.fsdecode(b"\xe9"), fails=True)
    assert error.startswith(rf"error: {SHOWN}\udce9: No such file")
    with pytest.raises(SystemExit):
        cli("score", "a", "b", f"--{HOSTILE}")
    assert SHOWN in capsys.readouterr().err


def test_a_plot_of_control_characters_is_valid_svg(tmp_path):
    answer = ([whenwhat.Moment(1.0, 2.0, 0.5)], 1.0, np.arange(3.0), np.ones(3))
    plots.save(plots.timeline(3, [(HOSTILE, answer)]), tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert SHOWN in (tmp_path / "plot.svg").read_text()


@pytest.fixture
def check(tmp_path, write, cli):
    """Runs `check` on a sheet with those rows. The videos a and b have 60 s of features."""
    (tmp_path / "features").mkdir()
    for video in "ab":
        np.save(tmp_path / "features" / video, np.ones((60, 2)))

    def check(rows, *flags, fails=False):
        sheet = write("train.csv", f"qid,video,start,end,sentence\n{rows}")
        data = {"train": sheet, "features": tmp_path / "features", "step": 1}
        settings = [f"--config.data.{name}={value}" for name, value in data.items()]
        workdir = f"--workdir={tmp_path / 'run'}"
        return cli("check", "--config=custom", workdir, *settings, *flags, fails=fails)

    return check


def test_results_show_control_characters_as_text_and_json_keeps_them(check):
    rows = f"{HOSTILE},a,9,4,x\n1,a,1,2,x\n2,b,1,2,x"
    assert f"  qid {SHOWN}\n" in check(rows)
    assert SHOWN in (printed := check(rows, "--json"))
    assert [f"qid {HOSTILE}"] in json.loads(printed)["findings"].values()


def test_check_prints_a_fatal_error_alone(check, cli):
    error = check("0,a,2500,9000,x\n1,b,20000,31500,x", fails=True)
    assert "error: train: " in error and "look like milliseconds" in error
    assert cli.out == ""


def test_a_split_with_no_interval_says_why():
    scores = {"val": {"mIoU": 40.0}}
    summary = scores | {"runs": [scores], "interval": None, "by_length": {}}
    printed = evaluation_tables(summary, strict=False)
    assert "40.00" in printed and "95%" not in printed and "too few videos" in printed
