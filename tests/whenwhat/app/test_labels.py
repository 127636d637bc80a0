"""The app's sheet keeps every label, and whatever people have added to it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from input_pipeline.annotations.sentences import read_sentences
from whenwhat.app.labels import Label, LabelSheet, default_sheet
from whenwhat_core.errors import InputError

DOG = Label("-2023/a.mp4", 1.25, 3.5, '=a dog, "Rex"; 犬')


def test_training_reads_what_was_typed(tmp_path):
    sheet = LabelSheet(tmp_path / "labels.csv")
    assert sheet.labels() == [] and not sheet.path.exists()
    for label in (DOG, DOG, Label("b", 0, 1.004, "#N/A"), Label("b", 1, 2, " two\nlines ")):
        sheet.keep(label)
    assert [(s.video, *s.spans[0], s.text) for s in read_sentences(sheet.path)] == [
        DOG,
        ("b", 0, 1, "#N/A"),
        ("b", 1, 2, "two lines"),
    ]
    assert "\"'=a dog" in sheet.path.read_text()
    for label in sheet.labels():
        sheet.remove(label)
    assert sheet.labels() == []


def test_an_edited_sheet_keeps_its_form(write):
    lines = [
        "My labels",
        "Query;Note;From;To;File",
        'a cat;"two\r\nlines";0,5;0:02;b',
        "later;;;;c",
    ]
    sheet = LabelSheet(write("labels.csv", "\r\n".join(lines)))
    sheet.keep(DOG)
    assert sheet.labels() == [("b", 0.5, 2, "a cat"), DOG]
    added = '"\'=a dog, ""Rex""; 犬";"";"1,25";"3,5";"\'-2023/a.mp4"'
    assert sheet.path.read_bytes().decode("utf-8-sig") == "\r\n".join([*lines, added, ""])
    sheet.remove(sheet.labels()[0])
    assert sheet.path.read_text("utf-8-sig").splitlines() == [*lines[:2], lines[3], added]


@pytest.mark.parametrize("text", ["name,price\nsoap,2\n", "video,start,end,sentence\na,soon,2,b\n"])
def test_a_file_that_is_not_understood_is_left_alone(write, text):
    with pytest.raises(InputError, match=r"labels\.csv, line"):
        LabelSheet(path := write("labels.csv", text)).keep(DOG)
    assert path.read_text() == text


def test_a_change_and_an_undo_keep_the_rest_of_the_row(write):
    lines = ["qid,video,start,end,sentence,note", "1,a,1,2,a cat,=B2", "7,a,3,4,a dog,good"]
    sheet = LabelSheet(write("labels.csv", "\n".join(lines)))
    cat = sheet.keep(Label("a.mp4", 0.5, 2, "a cat"), replaces=sheet.labels()[0])
    sheet.keep(Label(" b.mp4", 1, 2, "new"))
    sheet.restore(sheet.remove(cat))
    assert sheet.path.read_text().splitlines()[1:3] == ["1,a,0.5,2,a cat,=B2", lines[2]]
    read = [(str(each.qid), each.video) for each in read_sentences(sheet.path)]
    assert read == [("1", "a"), ("7", "a"), ("2", " b.mp4")]


def test_the_default_sheet_is_found_from_any_working_folder(tmp_path, monkeypatch, write):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data")
    (videos := tmp_path / "videos").mkdir()
    monkeypatch.chdir(videos)
    assert default_sheet(videos).is_relative_to(tmp_path / "data")
    sheet = write("videos-labels.csv", "video,start,end,sentence\n")
    for folder in (tmp_path, videos, tmp_path / "data"):
        monkeypatch.chdir(folder)
        assert default_sheet(videos) == sheet
    assert not [*videos.iterdir()]


def test_labels_that_come_at_once_are_all_kept(tmp_path):
    labels = [DOG._replace(end=end) for end in range(2, 10)]
    with ThreadPoolExecutor(8) as pool:
        [*pool.map(lambda label: LabelSheet(tmp_path / "a.csv").keep(label), labels)]
    assert sorted(LabelSheet(tmp_path / "a.csv").labels()) == labels
