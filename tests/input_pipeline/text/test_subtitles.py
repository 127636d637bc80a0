import numpy as np
import pytest

from input_pipeline.text.subtitles import Cue, read_track, track_rows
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
        (SUBRIP.replace("00:00:03,000 --> 00:00:04,000", "00:03 --> 00:04"), "line 14: expected"),
        (WEBVTT.replace("00:00:03.000", "00:00:03,000"), "line 15: expected times such as"),
        ("WEBVTT\n\n00:00.000 --> 99:00:00.000\nlong\n", "the limit is 24 hours"),
        ("WEBVTT\n", "holds no subtitles"),
        ("", "holds no subtitles"),
        ("A transcript with no times.", "holds no subtitles"),
        (np.random.default_rng(0).bytes(2000), "not UTF-8"),
        ("1\n00:00:01,000 --> 00:00:02,000\ncafé".encode("cp1252"), "line 3: not UTF-8"),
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
    seen, encode = [], Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda self, x: seen.extend(x) or encode(self, x))
    rows = track_rows([Cue(0, 1, "red"), Cue(1, 2, "blue"), Cue(2, 3, "red")], encoder, 1)
    assert seen == ["red", "blue"] and (rows[0] == rows[2]).all()
