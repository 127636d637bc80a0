import json

import pytest

from input_pipeline.annotations.sentences import Sentence, read_sentences
from whenwhat_core.errors import InputError


def snag_video(text, **more):
    sentence = {"segment": [2.5, 9], "sentence": text, **more}
    return {"fps": 30, "num_frames": 1800, "annotations": [sentence]}


SNAG = {
    "train": {"a": snag_video("x "), "unused": {"fps": 30, "num_frames": 9}},
    "val": {"b": snag_video("y", sentence_id="b_7") | {"duration": 59}},
}


def test_snag_is_read_one_split_at_a_time(write):
    path = write("all.json", json.dumps(SNAG))
    train, val, test = (path.with_name(f"all.json:{name}") for name in ("train", "val", "test"))
    assert read_sentences(train) == [Sentence(0, "a", "x", ((2.5, 9),), 60)]
    assert read_sentences(val) == [Sentence("b_7", "b", "y", ((2.5, 9),), 59)]
    with pytest.raises(InputError, match=r"splits train, val\. Name one, as in .*all.json:train"):
        read_sentences(path)
    with pytest.raises(InputError, match="no `test`, only train, val"):
        read_sentences(test)
    only = write("one.json", json.dumps({"val": SNAG["val"]}))
    assert read_sentences(only) == read_sentences(val)


def test_score_takes_a_split(write, cli):
    path = write("all.json", json.dumps(SNAG))
    predictions = write("p.jsonl", '{"qid": "b_7", "pred_relevant_windows": [[2.5, 9]]}')
    assert json.loads(cli("score", f"{path}:val", predictions, "--json"))["mIoU"] == 100


def test_a_colon_names_a_part_only_where_there_are_parts(write):
    path = write("12:30.txt", "A 1 2##x")
    assert len(read_sentences(path)) == 1
    with pytest.raises(InputError, match="has no splits or sheets"):
        read_sentences(path.with_name("12:30.txt:val"))


def test_mad_is_keyed_by_sentence_and_its_extended_span_is_the_true_one(write):
    sentence = {"movie": "m", "sentence": "x", "timestamps": [3, 4], "movie_duration": 60}
    path = write("mad.json", json.dumps({"12": sentence | {"ext_timestamps": [2.5, 4.5]}}))
    assert read_sentences(path) == [Sentence("12", "m", "x", ((2.5, 4.5),), 60)]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_of_lists(write, indent):
    items = [["a", "60", [2.5, 9], "x"], [7, 30, [0, 31], " y"]]
    assert read_sentences(write("list.json", json.dumps(items, indent=indent))) == [
        Sentence(0, "a", "x", ((2.5, 9),), 60),
        Sentence(1, "7", "y", ((0, 30),), 30),
    ]


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ({"vid_name": "a", "desc": "x", "ts": [1, 2], "desc_id": 0}, "TVR: take vid from"),
        ([{"video": "a", "description": "x", "times": [[0, 1]]}], "DiDeMo.*5-second"),
        ({"version": "1", "videos": [{"clips": []}]}, "Ego4D.*clip_start_sec"),
        ({"a": {"captions": ["x"]}}, "fields are captions"),
        ({"database": {"a": {"subset": "training"}}}, "fields are subset"),
    ],
)
def test_other_json_is_told_what_is_read_and_how_to_get_there(write, value, advice):
    with pytest.raises(InputError, match=advice) as caught:
        read_sentences(write("other.json", json.dumps(value)))
    assert "Moment-DETR, ActivityNet" in str(caught.value)
    (example,) = (line for line in str(caught.value).splitlines() if line.startswith("  {"))
    assert read_sentences(write("example.jsonl", example))[0].spans == ((2, 7.5),)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([["a", [1, 2], 60, "x"]], r"item 1, as \[video, duration"),
        ({"1": {"movie": "m"}}, "key 1: .*`sentence`"),
        ({"a": snag_video("x", sentence_id=1), "b": snag_video("y", sentence_id=1)}, "also on"),
        ({"train": {}}, "no sentences"),
    ],
)
def test_a_broken_form_is_refused_with_the_place(write, value, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write("bad.json", json.dumps(value)))
