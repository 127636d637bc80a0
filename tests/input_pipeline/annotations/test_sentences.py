import json

import pytest

from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.annotations.splits import choose_held_out, hold_out, read_splits, videos_of
from input_pipeline.config import DataConfig
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError

CHARADES = "AB12C 1.5 31.0##a person sits.\nAB12C 9 4##reversed ## twice\n00123 0.0 2##  waves\n"
DURATIONS = 'id,script,length\r\nAB12C,"sits, then\r\nstands",30.5\r\n00123,x,12\r\n'


def test_charades_takes_durations_from_beside_it_and_clamps_ends(write):
    write("Charades_v1_train.csv", DURATIONS)
    assert read_sentences(write("train.txt", CHARADES)) == [
        Sentence(0, "AB12C", "a person sits.", ((1.5, 30.5),), 30.5),
        Sentence(1, "AB12C", "reversed ## twice", ((9, 4),), 30.5),
        Sentence(2, "00123", "waves", ((0, 2),), 12),
    ]


def test_tacos_counts_in_frames_and_keeps_duplicates(write):
    video = {"timestamps": [[25, 100]] * 2, "sentences": ["cuts"] * 2, "fps": 25, "num_frames": 75}
    sentences = read_sentences(write("a.json", json.dumps({"s1-d2.avi": video})))
    assert sentences == [Sentence(qid, "s1-d2.avi", "cuts", ((1, 3),), 3) for qid in (0, 1)]


def test_original_tacos_takes_durations_from_other_annotations(write):
    text = "s1-d2.avi_294_588:He cuts: fast.#She peels.#\ns1-d2.avi_0_147:Washes#\n"
    other = write("b.jsonl", '{"vid": "s1-d2", "query": "x", "duration": 15}')
    sentences = read_sentences(write("a.txt", text), [other])
    assert [(s.qid, s.text) for s in sentences] == [
        (0, "He cuts: fast."),
        (1, "She peels."),
        (2, "Washes"),
    ]
    assert [s.spans[0] for s in sentences] == [(10, 15), (10, 15), (0, 5)]


@pytest.mark.parametrize("key", ["duration", "video_duration"])
@pytest.mark.parametrize("indent", [None, 2])
def test_activitynet(write, key, indent):
    videos = {"v_-a": {key: 9, "timestamps": [[0, 9.01], [2, 2]], "sentences": [" Café\n", "b"]}}
    assert read_sentences(write("a.json", json.dumps(videos, indent=indent))) == [
        Sentence(0, "v_-a", "Café", ((0, 9),), 9),
        Sentence(1, "v_-a", "b", ((2, 2),), 9),
    ]


def test_moment_detr_form_with_and_without_its_optional_fields(write):
    text = (
        '{"qid": "s_0", "vid": "a_1.0_9.0", "query": "x", "duration": 8, '
        '"relevant_windows": [[0, 2], [4, 6]], "saliency_scores": []}\n\n'
        '{"vid": 17, "query": "y\u2028z"}\n'
    )
    assert read_sentences(write("a.jsonl", text)) == [
        Sentence("s_0", "a_1.0_9.0", "x", ((0, 2), (4, 6)), 8),
        Sentence(1, "17", "y\u2028z", (), None),
    ]


@pytest.mark.parametrize(
    "text", [CHARADES, '{"vid": "a", "query": "b"}\n{"vid": "c", "query": "d"}\n']
)
def test_a_file_saved_on_windows_reads_the_same(write, text):
    saved = "\ufeff" + text.replace("\n", " \r\n\r\n")
    assert read_sentences(write("windows", saved)) == read_sentences(write("clean", text))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("{}", "no sentences"),
        ("hello", "line 1: not a known form"),
        ("A 1 2##x\n\nB 1##y", "line 3: expected `VIDEO START END##sentence`"),
        (b"A 1 2##x\nA 1 2##caf\xe9", "line 2: not UTF-8"),
        ('{"vid": "a", "query": "x"}\n{"vid": "a"}', "line 2: .*`query`"),
        ('{"vid": "a", "query": "x", "relevant_windows": [1, 2]}', "line 1: .*relevant_windows"),
        ('{"vid": "a", "query": "x", "relevant_windows": [[1, "nan"]]}', "relevant_windows"),
        ('{"vid": "a", "query": "x", "duration": 0}', "duration"),
        ('{"qid": 1, "vid": "a", "query": "x"}\n{"vid": "a", "query": "y"}', "also on line 1"),
        ('{"v": {"sentences": ["a"], "timestamps": []}}', "video v: 1 sentences but 0"),
    ],
)
def test_bad_files_are_refused_with_the_place(write, content, message):
    with pytest.raises(InputError, match=f"bad.txt.*{message}"):
        read_sentences(write("bad.txt", content))


def test_ids_match_across_spellings_unless_that_is_ambiguous():
    ids = VideoIds(["s1.avi", "v_x", "a.1", "b.mp4", "b.avi"])
    found = [ids.find(name) for name in ("s1", "x.MP4", "a.1", "a", "b", "b.avi")]
    assert found == ["s1.avi", "v_x", "a.1", None, None, "b.avi"]


def test_val_is_held_out_by_video_whatever_the_order(write):
    lines = [f"V{index % 30} 0 1##sentence\n" for index in range(90)]

    def split(order):
        data = DataConfig(train=str(write("t.txt", "".join(order))))
        splits = read_splits(data, read_sentences)
        return hold_out(splits, choose_held_out(splits["train"], data), data)

    splits, backwards = split(lines), split(lines[::-1])
    assert len(videos_of(splits["val"])) == 3
    assert videos_of(splits["val"]) == videos_of(backwards["val"])
    assert not set(videos_of(splits["val"])) & set(videos_of(splits["train"]))
    assert sorted(s.qid for split in splits.values() for s in split) == list(range(90))
