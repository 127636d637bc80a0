import numpy as np
import pytest

from input_pipeline.text.rows import track_rows
from input_pipeline.text.subtitles import (
    Cue,
    is_speech,
    read_track,
    terms,
    utterances,
)
from tests.support.tiny_backbones import write_backbone
from whenwhat_core.backbones.pretrained import Tokenizer
from whenwhat_core.backbones.text_encoder import TextEncoder
from whenwhat_core.errors import InputError

CUES = [Cue(1, 2.5, "Tom & Jerry's café"), Cue(3, 4, "42"), Cue(3661, 3662, "if a < b")]
SUBRIP = """\
1
00:00:01,000 --> 00:00:02,500  X1:10 X2:20
{\\an8}<i>Tom &amp; Jerry&#39;s</i>
<font color="#ff0000">café</font>

2
00:00:02,500 --> 00:00:03,000

4
01:01:01.000-->01:01:02.000
if a < b

3
00:00:03,000 --> 00:00:04,000
42
"""
WEBVTT = """\
WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

opening
00:01.000 --> 00:02.500 align:start position:0%
\x20
<v Ann>Tom<00:01.500><c> &amp;</c>&nbsp;Jerry's<br>café

NOTE not shown

9b1c-2
00:00:03.000 --> 00:00:04.000
42
01:01:01.000 --> 01:01:02.000
if a &lt; b
"""


@pytest.mark.parametrize("track", [SUBRIP, WEBVTT], ids=["srt", "vtt"])
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_tracks_are_read_as_people_save_them(write, track, encoding, newline):
    assert read_track(write("a.srt", track.replace("\n", newline).encode(encoding))) == CUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("WEBVTT\n\n00:00.000 --> 99:00:00.000\nlong\n", "the limit is 24 hours"),
        ("WEBVTT\n", "holds no subtitles"),
        ("", "holds no subtitles"),
        ("A transcript with no times.", "holds no subtitles"),
        (np.random.default_rng(0).bytes(2000), "holds no subtitles"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "binary",
)
def test_a_bad_track_is_refused_by_name(write, content, message):
    with pytest.raises(InputError, match=rf"talk\.vtt.*{message}"):
        read_track(write("talk.vtt", content))


def test_a_cue_that_ends_before_it_starts_costs_a_warning(write, caplog):
    path = write("a.srt", SUBRIP.replace("00:00:04,000", "00:00:01,000"))
    assert read_track(path) == [CUES[0], CUES[2]]
    assert "end before they start: 1, the first at 3 s" in caplog.text


@pytest.mark.parametrize(
    ("track", "line"),
    [
        (SUBRIP.replace("00:00:03,000 --> 00:00:04,000", "00:00:03 --> 00:00:04,000"), 14),
        (WEBVTT.replace("00:00:03.000", "00:00:3O.000"), 15),
    ],
    ids=["srt", "vtt"],
)
def test_a_bad_timing_line_costs_only_its_cue(write, caplog, track, line):
    assert read_track(write("a.srt", track)) == [CUES[0], CUES[2]]
    assert f"a.srt, line {line}: expected times" in caplog.text


def subrip(*texts):
    return "".join(
        f"{n}\n0:00:{n:02},000 --> 0:00:{n:02},200\n{t}\n\n" for n, t in enumerate(texts)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Où est la gare? Je ne sais pas, désolé.", "cp1252"),
        ("Não sei, coração", "cp1252"),
        ("Příliš žluťoučký kůň", "cp1250"),
        ("Доброе утро, добро пожаловать", "cp1251"),
        ("おはようございます、今日はいい天気ですね", "shift_jis"),
        ("วันนี้ฝนตกหนักมาก", "cp874"),
        ("Cut from 00:10:15.00 to 00:11:30.00 please.", "utf-8"),
        ("The door code is\n4711", "utf-8"),
    ],
)
def test_a_cues_text_comes_back_as_it_was_written(write, text, encoding):
    cues = read_track(write("a.srt", subrip(text, text).encode(encoding)))
    assert [cue.text for cue in cues] == [" ".join(text.split())] * 2


def test_ruby_is_not_glued_to_its_text(write):
    track = "WEBVTT\n\n00:01.000 --> 00:02.000\n<ruby>漢<rp>(</rp><rt>kan</rt><rp>)</rp></ruby>字"
    assert read_track(write("a.vtt", track)) == [Cue(1, 2, "漢字")]


def test_substation_is_read_without_its_styles_comments_and_drawings(write):
    track = r"""[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\i1}Well,{\i0} hello\Nthere.
Comment: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,A note
Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9
"""
    assert read_track(write("a.ass", track)) == [Cue(1, 2.5, "Well, hello there.")]


LINES = ["good morning and welcome back", "my sister adopted a kitten", "petrol went up again"]


def test_rolling_lines_are_said_once_at_their_own_times():
    cues = []
    for n, line in enumerate(LINES):
        shown = "\n".join(LINES[max(n - 1, 0) : n + 1])
        cues += [Cue(3 * n, 3 * n + 2.99, shown), Cue(3 * n + 2.99, 3 * n + 3, line)]
    assert utterances(cues) == [Cue(3 * n, 3 * n + 3, line) for n, line in enumerate(LINES)]


def test_single_words_are_joined_until_a_sentence_ends_or_the_speaker_pauses():
    words = ["Ask", "Dr.", "Who", "now.", "Yes!", "好", "的", "then", "later"]
    cues = [Cue(n + (n == 8), n + 1 + (n == 8), word) for n, word in enumerate(words)]
    assert utterances(cues) == [
        *(Cue(0, 4, "Ask Dr. Who now."), Cue(4, 5, "Yes!")),
        *(Cue(5, 8, "好的 then"), Cue(9, 10, "later")),
    ]


def test_whole_lines_stay_as_they_are_even_if_repeated():
    cues = [Cue(2 * n, 2 * n + 2, line) for n, line in enumerate([*LINES, LINES[-1]])]
    assert utterances(cues) == cues


def test_terms_ignore_case_and_accents_and_split_scripts_with_no_spaces():
    assert terms("Okonkwo's CAFÉ, 東京です Йод") == ["okonkwo", "s", "cafe", *"東京です", "йод"]
    assert terms("ข้าว") == ["ข้", "า", "ว"]


def test_telemetry_is_not_speech_but_lines_with_numbers_are(write):
    readings = (f"FrameCnt: {n} [iso: 100] [latitude: 10.00{n}] [alt: -3{n}]" for n in range(60))
    assert not is_speech(write("drone.srt", subrip(*readings)))
    assert is_speech(write("talk.srt", subrip(*(f"This is line {n}." for n in range(60)))))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Its embeddings are not of unit length."""
    return TextEncoder(write_backbone(tmp_path_factory.mktemp("clip"), "clip"))


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_rows_weigh_cues_by_their_overlap(encoder):
    red, blue = map(unit, encoder.embed(["red", "blue"]))
    cues = [Cue(1, 2.5, "red"), Cue(2.5, 4, "blue"), Cue(6, 9, "red"), Cue(7, 7.5, "blue")]
    expected = [red, unit(red + 3 * blue), 0 * red, unit(4 * red + blue), red]
    np.testing.assert_allclose(track_rows(cues, encoder, 2), expected, atol=1e-6)
    np.testing.assert_allclose(track_rows(cues, encoder, 2, 3.9), expected[:2], atol=1e-6)
    np.testing.assert_allclose(track_rows(cues, encoder, 2, 12), [*expected, 0 * red], atol=1e-6)


def test_rounding_spills_no_cue_into_the_next_row(encoder):
    rows = track_rows([Cue(0.3, 0.6, "red"), Cue(1.0, 1.1, "red")], encoder, 0.1)
    assert np.flatnonzero(rows.any(1)).tolist() == [3, 4, 5, 10] and len(rows) == 11


def test_each_distinct_text_is_encoded_once(encoder, monkeypatch):
    encoder = type(encoder)(encoder.name)  # one that remembers no text
    seen, encode = [], Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda self, x: seen.extend(x) or encode(self, x))
    rows = track_rows([Cue(0, 1, "red"), Cue(1, 2, "blue"), Cue(2, 3, "red")], encoder, 1)
    assert seen == ["red", "blue"] and (rows[0] == rows[2]).all()
