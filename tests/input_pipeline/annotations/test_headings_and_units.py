"""Sheets whose headings, units or names could be misread."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from input_pipeline import audit
from input_pipeline.annotations.boundaries import check_boundary_times, read_boundaries
from input_pipeline.annotations.sentences import (
    Sentence,
    read_durations,
    read_sentences,
    with_durations,
)
from whenwhat_core.errors import InputError

HEADER = "video,start,end,sentence"
CAPTIONS = "video,time,subject,before,after"


@pytest.mark.parametrize(
    "content",
    [
        "video,start_timestamp,stop_timestamp,sentence\na,2.5,9,x",
        "video,In,Out,sentence\na,2.5,9,x",
        "Video file,Time in,Time out,Annotation\na,2.5,9,x",
        "video,start in seconds,end_sec,sentence\na,2.5,9,x",
        # EPIC-KITCHENS and ELAN give each time in several units.
        "video_id,start_frame,stop_frame,start_timestamp,stop_timestamp,narration\n"
        "a,150,540,00:00:02.50,00:00:09.00,x",
        "Begin Time - msec\tBegin Time - ss.msec\tEnd Time - msec\tEnd Time - hh:mm:ss.ms\t"
        "Duration - ss.msec\tsentence\tFile\n2500\t2.5\t9000\t00:00:09.000\t6.5\tx\ta\n",
    ],
)
def test_other_tools_headings_are_read(write, content):
    assert read_sentences(write("a.csv", content)) == [Sentence(0, "a", "x", ((2.5, 9),), None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,Anfang,Ende,sentence\na,2,7,x\nb,0,4,y", "not understood: `Anfang`, `Ende`"),
        ("video,t0,t1,sentence\na,0:59,1:02,x", "not understood: `t0`, `t1`"),
        ("video,when,sentence\na,0:02 - 0:07,x", "not understood: `when`"),
        ('video,span,sentence\na,"[2,7.5]",x', "not understood: `span`"),
        ("video,start,Ende,sentence\na,2,7,x", "no column named end.*not understood: `Ende`"),
        ("Title\nclip,start,end,text\na,2,7,x", "line 2: .*named video.*not understood: `clip`"),
        ("video,Begin Time - msec,End Time - msec,text\na,2,7,x", "in seconds, not msec"),
        ("video,start_frame,end_frame,text\na,2,7,x", "in seconds, not frame"),
        (f"{HEADER},duration\na,0,900,x,60\na,20000,31500,y,60", "look like milliseconds\\. "),
        (f"{HEADER},duration\na,75,270,x,60\na,600,945,y,60", "look like frame numbers"),
        (f"{HEADER},duration\na,2500,9000,x,95000", "If those are milliseconds"),
        (f"{HEADER},duration\na,2.5,9,x,6.5\nb,0,4,y,4", "holds each span's length"),
        (f"{HEADER},length\na,2.4,9,x,7\na,20,31.4,y,11", "holds each span's length"),
        (
            '{"vid": "a", "query": "x", "duration": 5, "relevant_windows": [[4, 9]]}',
            "span's length",
        ),
    ],
)
def test_the_message_names_the_true_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(write("a.csv", content))


@pytest.mark.parametrize(
    ("reader", "content", "unread"),
    [
        (read_sentences, "video,sentence,at,note,day\na,x,7,hard,2024-03-15", ["at"]),
        (read_sentences, "video,sentence,note\na,x,hard", []),
        (read_sentences, "video,sentence,start,end,height,width\na,x,,,480,640", []),
        (read_sentences, '{"vid": "a", "query": "x", "span": [2, 7]}', ["span"]),
        (read_sentences, '{"a": {"sentences": ["x"], "segments": [[2, 7]]}}', ["segments"]),
        (read_boundaries, "video,time,wer,vorher,note\na,2,dog,sits,", ["wer", "vorher"]),
    ],
)
def test_an_unlabelled_file_names_what_may_be_its_labels(write, reader, content, unread):
    with audit.collect(quietly=True) as findings:
        assert len(reader(write("a", content))) == 1
    assert [name for names in findings.values() for name in names] == unread


def test_a_count_of_frames_is_not_taken_for_the_videos_name(write):
    table = write("a.csv", "filename,video-duration,fps,video-frames\na.mp4,10.0,30.0,300")
    assert read_durations([table]) == {"a.mp4": 10}


def test_units_are_judged_again_once_the_features_give_the_duration(write):
    sentences = read_sentences(write("a.csv", f"{HEADER}\na,2500,9000,x\nb,20000,31500,y"))
    assert with_durations(sentences, {"a": 9000, "b": 40000})[1].spans == ((20000, 31500),)
    with pytest.raises(InputError, match=r"qid 0 reaches 9000 s, but a lasts 60 s.*milliseconds"):
        with_durations(sentences, {"a": 60, "b": 60})


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        ("a,1,2,x,60\na,3,4,x,60\na,500,600,x,60", (500, 60)),  # one stray span
        ("a,5,9999,x,60\na,20,9999,x,60", (20, 60)),  # until the end
        ("a,0,60,x,60\nb,0,30,x,30", (0, 30)),  # whole videos
    ],
)
def test_odd_spans_in_seconds_are_still_read(write, rows, last):
    assert read_sentences(write("a.csv", f"{HEADER},duration\n{rows}"))[-1].spans == (last,)


def test_boundaries_in_another_unit_are_refused_with_that_cause(write):
    with pytest.raises(InputError, match="look like milliseconds"):
        read_boundaries(write("a.csv", f"{CAPTIONS},duration\na,2500,b,c,d,10"))
    with pytest.raises(InputError, match="line 3: 12 s is outside the video"):
        read_boundaries(write("a.csv", f"{CAPTIONS},duration\na,2,b,c,d,10\na,12,b,c,d,10"))
    for time, cause in (("2500", "look like milliseconds"), ("0:05:00", "reads 1:02 as an hour")):
        boundaries = read_boundaries(write("a.csv", f"{CAPTIONS}\na,{time},b,c,d"))
        with pytest.raises(InputError, match=cause):
            check_boundary_times(boundaries, [10])


def test_a_caption_column_that_is_not_understood_is_named(write):
    with pytest.raises(InputError, match=r"no column named after.*not understood: `then`"):
        read_boundaries(write("a.csv", "video,time,subject,before,then\na,2,dog,sits,runs"))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train-4 train-4.mp4 b", "train-4 train-4 b"),
        ("a.1.MOV a.1 a", "a.1.MOV a.1.MOV a"),
        ("b.mp4 b.avi b", "b.mp4 b.avi b"),
        ("door_240101_093000 door_240315_170000.mp4 door", None),
        ("2023/clip.mp4 2024/clip.mp4 clip", None),
    ],
)
def test_a_video_has_one_name_and_two_videos_have_two(write, names, expected):
    for reader, header, cells in (
        (read_sentences, HEADER, "1,2,x"),
        (read_boundaries, CAPTIONS, "1,b,c,d"),
    ):
        sheet = "\n".join([header, *(f"{name},{cells}" for name in names.split())])
        assert [r.video for r in reader(write("a.csv", sheet))] == (expected or names).split()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["a", "a.mp4"]), st.integers(0, 8)), min_size=1))
def test_a_boundarys_neighbours_are_the_nearest_other_times_of_its_video(write, rows):
    sheet = "video,time,duration\n" + "".join(f"{video},{time},9\n" for video, time in rows)
    times = [time for _, time in rows]
    assert [(b.previous, b.next) for b in read_boundaries(write("a.csv", sheet))] == [
        (max([0, *(t for t in times if t < at)]), min([9, *(t for t in times if t > at)]))
        for at in times
    ]
