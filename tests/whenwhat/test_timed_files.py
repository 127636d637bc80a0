import csv
import json
import tracemalloc

import pytest

from input_pipeline.text.subtitles import Cue, read_track
from whenwhat.timed_files import TimedRecord, clock_time, write_timed
from whenwhat_core.errors import InputError

TEXT = '=1+1 <b>"犬"</b> & co\n\n00:09.000 --> 00:10.000'
RECORDS = [TimedRecord((TEXT, 3725.5), 3725.5, 3727, TEXT), TimedRecord(("b", None), 4e3, 4e3, "b")]


def test_clock_times():
    assert [clock_time(s) for s in (0, 59.96, 36_125)] == ["0:00:00", "0:00:59", "10:02:05"]
    assert clock_time(59.96, 1) == "0:01:00.0" and clock_time(3725.026, 2) == "1:02:05.03"


def test_text_stays_text_in_each_form(tmp_path):
    for ending in ("CSV", "jsonl", "vtt"):
        write_timed(tmp_path / f"a.{ending}", ("text", "at"), iter(RECORDS))
    with (tmp_path / "a.CSV").open(encoding="utf-8-sig", newline="") as file:
        assert [*csv.reader(file)] == [["text", "at"], [f"'{TEXT}", "3725.5"], ["b", ""]]
    lines = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [*lines] == [{"text": TEXT, "at": 3725.5}, {"text": "b", "at": None}]
    cues = [Cue(3725.5, 3727, " ".join(TEXT.split())), Cue(4000, 4000.001, "b")]
    assert read_track(tmp_path / "a.vtt") == cues


def test_a_failure_leaves_the_old_file(write):
    def failing():
        yield RECORDS[0]
        raise InputError("unreadable")

    with pytest.raises(InputError, match="unreadable"):
        write_timed(path := write("a.csv", "old"), ("text", "at"), failing())
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    with pytest.raises(InputError, match=r"should end in \.csv, \.jsonl or \.vtt"):
        write_timed(path.with_suffix(".srt"), ("text", "at"), failing())


def test_records_are_not_held(tmp_path):
    records = (TimedRecord(("x" * 10_000,), n, n + 1, "") for n in range(500))
    tracemalloc.start()
    write_timed(tmp_path / "a.csv", ("text",), records)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.csv").stat().st_size / 5
