import datetime
import zipfile

import openpyxl
import pytest

from input_pipeline.annotations.boundaries import read_boundaries
from input_pipeline.annotations.sentences import Sentence, read_durations, read_sentences
from whenwhat_core.errors import InputError

HEADER = ["video", "start", "end", "sentence"]


@pytest.fixture
def workbook(tmp_path):
    def workbook(hidden=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return workbook


def test_numbers_times_and_text_are_read_as_the_sheet_shows_them(workbook):
    rows = [
        ["My notes"],
        [],
        [None, *HEADER],
        [None, 17, 1.234, "2,5", "opens, then\nshuts"],
        [None, 7301234567890, datetime.time(0, 1, 2, 500_000), "1:15", 42],
        [],
        [
            None,
            "007",
            datetime.timedelta(seconds=3),
            datetime.timedelta(hours=1, seconds=5),
            "开门",
        ],
        [None, "Total", 3, 4],
    ]
    assert read_sentences(workbook(labels=rows)) == [
        Sentence(0, "17", "opens, then\nshuts", ((1.234, 2.5),), None),
        Sentence(1, "7301234567890", "42", ((62.5, 75),), None),
        Sentence(2, "007", "开门", ((3, 3605),), None),
    ]


def test_boundaries_and_durations_come_from_workbooks_too(workbook):
    header = ["video", "time", "subject", "before", "after", "duration"]
    path = workbook(changes=[header, [3, 2.5, "dog", "sits", "runs", 9]])
    assert [(b.id, b.time, b.next) for b in read_boundaries(path)] == [("3_0", 2.5, 9)]
    assert read_durations([path]) == {"3": 9}


def test_an_open_document_sheet(tmp_path):
    def row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    def cell(kind, value):
        name = "value" if kind == "float" else f"{kind}-value"
        return f'<table:table-cell office:value-type="{kind}" office:{name}="{value}"/>'

    header = row(*(cell("string", name) for name in HEADER))
    body = row(
        cell("float", 7), cell("float", 2.5), cell("time", "PT00H01M02S"), cell("string", "x")
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="a">{header}{body}</table:table>')
    assert read_sentences(tmp_path / "a.ods") == [Sentence(0, "7", "x", ((2.5, 62),), None)]


def test_one_of_several_sheets_must_be_named(workbook):
    sheets = {name: [HEADER, [name, 1, 2, "x"]] for name in ("old", "train", "val")}
    path = workbook(hidden=["old"], notes=[["read me"]], **sheets)
    with pytest.raises(InputError, match=r"sheets train, val\. Name one, as in .*a.xlsx:train"):
        read_sentences(path)
    for name in sheets:
        assert [s.video for s in read_sentences(path.with_name(f"a.xlsx:{name}"))] == [name]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", datetime.time(0, 5), datetime.time(1, 2), "x", 90], "reads 1:02 as an hour"),
        (["a", datetime.date(2024, 5, 1), 9, "x"], "sheet labels, row 2: the start is .*, a date"),
        (["#NAME?", 1, 2, "x"], "took it for a formula"),
        (["a", "#REF!", "#REF!", "x"], "row 2: the start is `#REF!`"),
        (["a", True, 2, "x"], "the start is `True`"),
    ],
)
def test_what_the_spreadsheet_changed_is_refused_with_its_place(workbook, cells, message):
    with pytest.raises(InputError, match=message):
        read_sentences(workbook(labels=[[*HEADER, "duration"], cells]))


def test_a_workbook_that_is_cut_short_is_refused(workbook, write):
    content = workbook(labels=[HEADER]).read_bytes()
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_sentences(write("half.xlsx", content[: len(content) // 2]))
