"""Annotations from spreadsheets, and properties of every reader."""

import codecs
import contextlib
import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from input_pipeline.annotations.boundaries import Boundary, read_boundaries
from input_pipeline.annotations.sentences import (
    Sentence,
    read_durations,
    read_sentences,
    with_durations,
)
from input_pipeline.text.vocabulary import read_word_vectors
from whenwhat_core.errors import InputError
from whenwhat_core.io.csv_text import encode_csv

HEADER = "video,start,end,sentence\n"
CLEAN = HEADER + '-a.1,1.5,62,"opens, then shuts"\n007,0,3725.25,café 开门\n'
EXPECTED = [
    Sentence(0, "-a.1", "opens, then shuts", ((1.5, 62),), None),
    Sentence(1, "007", "café 开门", ((0, 3725.25),), None),
]
one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", ",,\r\n,,,,,\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("1.5", "\uff11\uff0e\uff15") + "Total,1.5,3787.25,\n",
        "My notes\n\n" + CLEAN.replace("\n007", f"\n{HEADER}007"),
        "sep=;\nVideo;Start (s);END;Sentence\n-a.1;1,5;62;opens, then shuts\n"
        "007;0;3.725,25;café 开门",
        "Query\tendTime\tstart_time\tnote\tVideo ID\nopens, then shuts\t1:02\t00:01.5\t\t-a.1\n"
        "café 开门\t1:02:05,250\t0:00\tx\t007\n",
        'video, start, end, sentence\n-a.1, 1.5 s, 12:01:02 AM, "opens, then shuts" \n'
        '007, 0, "3,725.25", café 开门\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(write, content):
    assert read_sentences(write("a.csv", content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,1,2,opens, then shuts", "line 2: more cells than the header"),
        (HEADER + 'a,1,2,"opens\nb,1,2,shuts\n', "line 2: a quote is not closed"),
        (HEADER + 'a,1,"1,234",x', "line 2: .*decimals or thousands"),
        (HEADER + "a,1,soon,x", "line 2: the end is `soon`"),
        (HEADER + "a,1,1:75,x", "line 2: the end is `1:75`"),
        (HEADER + "a,1,nan,x", "line 2: the end is `nan`"),
        (HEADER + "a,1,,x", "line 2: give both start and end"),
        (HEADER + "a,1,2,x\n,3,4,y", "line 3: the video is empty"),
        (HEADER + "#NAME?,1,2,x", "took it for a formula"),
        (HEADER + "a,1,2," + "x" * 10_001, "the limit is 10,000"),
        ("video,start (ms),end (ms),text\na,1,2,x", "must be in seconds, not ms"),
        ("video,start,start,end,text\na,1,1,2,x", "two columns are named start"),
        ("video,start,text\na,1,x", "no column named end"),
        ("video,start,end,text,duration\na,1,2,x,20\na,4,9,y,50", "two durations"),
        ("video,start,end,text,duration\na,1,2,x,90000", "the limit is 24 hours"),
        ("video,start,end,text,duration\na,0:05:00,1:02:00,x,90", "reads 1:02 as an hour"),
        ("video,start,end,text,duration\na,0:05:00,1:02:00,x,1:30:00", "reads 1:02 as an hour"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        ('{"v": {"sentences": ["a"]}, "v": {"sentences": ["b"]}}', "'v' is there twice"),
        ('{"vid": "a", "query": "x"}\n{"vid": "a" "query": "x"}', "line 2, column 13"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write("a.csv", content))


def test_whole_minutes_are_judged_once_the_duration_is_known(write):
    sentences = read_sentences(write("a.csv", HEADER + "a,0:05:00,1:02:00,x"))
    assert with_durations(sentences, {"a": 4000})[0].spans == ((300, 3720),)
    with pytest.raises(InputError, match="reads 1:02 as an hour"):
        with_durations(sentences, {"a": 70})


def test_other_cells_say_what_a_comma_is(write):
    def end(other):
        return read_sentences(write("a.csv", HEADER + f'a,"{other}","1,234",x'))[0].spans[0][1]

    assert (end("0,5"), end("0.5")) == (1.234, 1234)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="limit of 512 MB"):
        read_sentences(tmp_path / "big.csv")


def test_durations_and_boundaries_come_from_tables_too(write):
    durations = write("d.tsv", "Video\tDuration\na\t0:09,5\n")
    assert read_durations([durations]) == {"a": 9.5}
    table = write("b.csv", "video;time;subject;before;after\na;6;dog;sits;runs\na;2,5;;;\n")
    assert read_boundaries(table, [durations]) == [
        Boundary("a_0", "a", 6, 2.5, 9.5, None, ("dog", "sits", "runs"), 9.5),
        Boundary("a_1", "a", 2.5, 0, 6, None, None, 9.5),
    ]


texts = st.text(st.characters(codec="utf-8", exclude_characters="\r\x00\ufeff#"), min_size=1)
texts = texts.map(str.strip).filter(lambda text: text and '" ' not in text)
centiseconds = st.integers(0, 500_000)
rows = st.lists(st.tuples(texts, centiseconds, centiseconds, texts), min_size=1, max_size=4)
TIMES = [
    lambda t: f"{t / 100:.2f}",
    lambda t: f"{t / 100:.2f}".replace(".", ","),
    lambda t: f"{t // 6000}:{t % 6000 / 100:05.2f}",
    lambda t: f"{t // 360000:02}:{t // 6000 % 60:02}:{t % 6000 / 100:05.2f}",
]
savings = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"])
)


@one_folder
@given(rows, st.sampled_from(",;\t"), st.sampled_from(TIMES), savings, st.sampled_from([None, 1]))
def test_any_rows_survive_any_form(write, rows, delimiter, time, saving, indent):
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter, lineterminator="\n")
    writer.writerows(
        [HEADER.strip().split(",")] + [(v, time(a), time(b), t) for v, a, b, t in rows]
    )
    objects = [
        {"vid": v, "query": t, "relevant_windows": [[a / 100, b / 100]]} for v, a, b, t in rows
    ]
    forms = [table.getvalue(), json.dumps(objects, indent=indent)]
    forms.append("\n".join(json.dumps(row, indent=indent, ensure_ascii=False) for row in objects))
    expected = [
        Sentence(n, v, t, ((a / 100, b / 100),), None) for n, (v, a, b, t) in enumerate(rows)
    ]
    for form in forms:
        assert (
            read_sentences(write("a", form.replace("\n", saving[1]).encode(saving[0]))) == expected
        )


@one_folder
@given(st.lists(st.lists(st.floats(-9, 9, width=16), min_size=3, max_size=3), min_size=1), savings)
def test_any_word_vectors_survive(write, vectors, saving):
    expected = {f"w{index}é": vector for index, vector in enumerate(vectors)}
    text = saving[1].join(f"{w.upper()}\t{' '.join(map(repr, v))} " for w, v in expected.items())
    read = read_word_vectors(write("a", codecs.encode(text, saving[0])), expected, spare=0)
    assert {word: vector.tolist() for word, vector in read.items()} == expected


SAMPLES = [
    CLEAN,
    "A 1 2##x\nB 3 4.5##y\n",
    '{"v": {"duration": 9, "timestamps": [[0, 1]], "sentences": ["a"]}}',
    '{"v": [{"timestamp": 1, "subject": "a", "status_before": "b", "status_after": "c"}]}',
    '{"qid": 0, "vid": "a", "query": "x", "pred_relevant_windows": [[0, 1, 0.5]]}',
    "video,time,subject,before,after,duration\na,1,b,c,d,9",
    "the 0.5 1\ndoor 2 3",
]


@settings(one_folder, max_examples=400)
@given(st.sampled_from(SAMPLES), st.integers(0, 80), st.integers(0, 9), st.binary(max_size=3))
def test_damage_anywhere_gives_a_result_or_a_message(write, sample, place, cut, noise):
    path = write("a", sample.encode()[:place] + noise + sample.encode()[place + cut :])
    for reader in (read_sentences, read_boundaries, lambda p: read_word_vectors(p, ())):
        with contextlib.suppress(InputError):
            assert len(reader(path)) > 0


@pytest.mark.parametrize("text", ["-a", "=a", "+a", "@a", " a", "  -a", "'-a", "' a", "'a", "#N/A"])
def test_a_sheet_reads_back_as_it_was_written(tmp_path, text):
    header = "video", "sentence", "qid", "start", "end", "duration"
    header += "time", "subject", "before", "after"
    row = text, text, text, 1, 2, 9, 3, text, text, text
    (path := tmp_path / "a.csv").write_bytes(encode_csv([header, row]))
    (sentence,), (boundary,) = read_sentences(path), read_boundaries(path)
    assert (sentence.video, sentence.text, sentence.qid) == (text, text, text)
    assert (boundary.video, *boundary.captions) == (text, text, text, text)
    assert read_durations([path]) == {text: 9}


def test_a_row_with_no_qid_does_not_take_that_of_another(write):
    text = "qid,video,sentence\n" + "".join(f"{qid},a,b\n" for qid in ["", 2, 3, "", "", 5])
    assert [s.qid for s in read_sentences(write("a.csv", text))] == [0, "2", "3", 4, 6, "5"]
