"""What a person gets from `search`, on generated videos with a backbone that knows colours."""

import json
from pathlib import Path

import pytest
from PIL import Image

import whenwhat
from input_pipeline.video.timeline import duration_of
from tests.support.colour_videos import write_colours

FILMS = {"one": "ggggrrrrggggggrrrggg", "two": "ggggggggyyyyyygggggg", "long": "g" * 10 + "r" * 30}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    for name, seconds in FILMS.items():
        write_colours(folder / f"{name}.mp4", seconds)
    return folder


@pytest.fixture
def search(folder, models, cli):
    def search(*arguments, fields=("video", "start", "end", "strength")):
        (line,) = cli(
            "search", folder, f"--run={models['clip']}", "--json", *arguments
        ).splitlines()
        search.moments = json.loads(line)["moments"]
        return [tuple(each[field] for field in fields) for each in search.moments]

    return search


def test_each_occurrence_is_a_moment_of_its_own_with_its_peak_inside(search):
    found = search("red", "--min-score=0.3")
    assert {("one", 4, 8, "strong"), ("one", 14, 17, "strong")} < {*found[:3]}
    assert found[3:] == [("two", 8, 14, "strong")]  # yellow is half red
    assert all(each["start"] < each["peak"] < each["end"] for each in search.moments)


def test_what_is_absent_gets_weak_moments_and_is_told_so_first(search, folder, models, cli):
    assert {strength for *_, strength in search("blue")} == {"weak"}
    assert "The sound was not searched" in cli.err
    assert search("blue", "--min-score=0.3") == []
    printed = cli(
        "search", folder, "blue", "red", f"--run={models['clip']}", "--top=1"
    ).splitlines()
    assert "Nothing matches well" in printed[1] and printed[2].split()[0] == "weak"
    assert printed[3] == "red" and printed[4].split()[0] == "strong"


def test_weak_moments_are_not_cut_unless_the_floor_is_lowered(search, tmp_path, cli):
    search("blue", "--top=2", "--clips", tmp_path)
    assert not [*tmp_path.iterdir()] and "Left out 2 weak moments" in cli.err
    search("blue", "--top=2", "--clips", tmp_path, "--min-score=0")
    assert len([*tmp_path.iterdir()]) == 2


def test_a_joined_video_has_the_moments_that_are_not_weak_and_their_handles(
    search, folder, models, tmp_path, cli
):
    search("red", "--top=2", "--out", out := tmp_path / "red.mp4", "--handles=1")
    kept = search.moments
    ends = [min(each["end"] + 1, duration_of(Path(each["path"]))) for each in kept]
    assert len(kept) == 2
    assert duration_of(out) == pytest.approx(
        sum(ends) - sum(max(each["start"] - 1, 0) for each in kept), abs=0.2 * len(kept)
    )
    command = "search", folder, "blue", f"--run={models['clip']}"
    assert "no moments" in cli(*command, "--out", out, fails=True)
    assert "--handles needs" in cli(*command, "--handles=1", fails=True)


def test_a_bound_on_length_cuts_moments_around_their_peaks_and_adds_none(search):
    whole = search("red", "--min-score=0.3", fields=("video", "peak"))
    assert search("red", "--min-score=0.3", "--max-length=2.5", fields=("video", "peak")) == whole
    for each in search.moments:
        assert each["end"] - each["start"] == pytest.approx(2.5, abs=2e-3)
        assert each["start"] <= each["peak"] <= each["end"]


def test_more_like_a_picture_or_a_moment_with_or_without_a_sentence(search, folder, tmp_path):
    Image.new("RGB", (40, 30), "yellow").save(picture := tmp_path / "a@2x.png")
    other = write_colours(tmp_path / "other.mp4", "bbyb")
    for example in (picture, f"{other}@2.5", f"{folder}/two.mp4@0:09"):
        assert search("--like", example, "--min-score=0.6") == [("two", 8, 14, "strong")]
    Image.new("RGB", (40, 30), (250, 0, 250)).save(picture)  # as like red as it is like blue
    assert search("--like", picture, "green")[0][:3] == ("two", 8, 14)
    assert search("--like", picture)[0][0] != "two"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give a sentence"),
        (("--like=FOLDER/one.mp4@99",), "no frame at 99 s"),
        (("--like=FOLDER/one.mp4@soon",), "soon is no time"),
        (("--like=FOLDER/none.png",), "is not a file"),
        ((f"--like={__file__}",), "neither a video nor a picture"),
    ],
)
def test_a_bad_example_is_refused(folder, models, cli, arguments, message):
    flags = [each.replace("FOLDER", str(folder)) for each in arguments]
    assert message in cli("search", folder, f"--run={models['clip']}", *flags, fails=True)


def test_a_label_comes_first_for_its_sentence_with_its_own_edges(search, write):
    sheet = write("labels.csv", "video,start,end,sentence\none.mp4,4.5,7,Red!\ntwo,1,2,green\n")
    found = search("red", "--labels", sheet, "--min-score=0.3")
    assert found[0] == ("one", 4.5, 7, "strong") and search.moments[0]["labelled"]
    assert len(found) == 4 and ("one", 4, 8, "strong") not in found


@pytest.mark.parametrize(
    ("sentence", "note"),
    [
        ("red but not green", '"not" is not understood'),
        ("red then green", '"then" is not understood'),
        ("someone says red", "The sound was not searched"),
        ("red " * 40, "is cut to"),
        ("красный", "cannot read the letters"),
    ],
)
def test_it_says_what_it_cannot_do(search, cli, sentence, note):
    search(sentence)
    assert note in cli.err
    search("red")
    assert not cli.err


def test_every_way_of_searching_gives_the_same_moments(search, folder, models, cli):
    expected = search("red", fields=("video", "start", "end", "score"))
    grounder = whenwhat.Grounder.load(f"{models['clip']}:fast")
    videos = dict(grounder.encode_all(folder))
    assert sorted(grounder.search(videos, ["red"])[0]) == sorted(expected)
    line = json.loads(cli("ground", models["clip"], folder, "red", "--json"))
    assert [tuple(moment.values()) for moment in line["moments"]] == expected
    in_one = [each[1:] for each in expected if each[0] == "one" and each[3] > 0.1]
    assert grounder.ground(videos["one"], "red") == in_one
