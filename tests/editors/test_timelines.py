"""Timelines, read back by OpenTimelineIO, hold the frames that a clip of each moment shows."""

import re
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import av
import opentimelineio as otio
import pytest

from tests.support.clock_videos import number_on, write_clock
from whenwhat.search.library import Result
from whenwhat.search.results import write_edit
from whenwhat_core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:.*fcp_xml")

FILM, NTSC = Fraction(24_000, 1001), Fraction(30_000, 1001)
SENTENCE = "a <b> café & “more”"


def save(path, *spans, handles=0.0, sentence=SENTENCE):
    found = [Result(video.stem, video, start, end, 1.0) for video, start, end in spans]
    write_edit(path, [sentence], [found], handles)
    return path


def read(path, rate=25):
    options = {"rate": float(rate)} if path.suffix == ".edl" else {}  # an EDL states none
    return otio.adapters.read_from_file(str(path), **options)


def frames(track):
    """Each clip's file, first frame by timecode, and number of frames."""
    return [
        (
            Path.from_uri(clip.media_reference.target_url),
            round(clip.source_range.start_time.value),
            round(clip.source_range.duration.value),
        )
        for clip in track.find_clips()
    ]


def numbers(video):
    with av.open(str(video)) as container:
        return [number_on(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.mark.parametrize("ending", [".otio", ".edl", ".xml"])
@pytest.mark.parametrize(
    ("rate", "timecode", "zero"),
    [
        (FILM, None, 0),
        (FILM, "01:00:00:00", 86_400),
        (25, "01:00:00:00", 90_000),
        (NTSC, "01:00:00:00", 108_000),
        (NTSC, "01:00:00;00", 107_892),
        (NTSC, "00:00:58;00", 1_740),  # it passes the numbers that are dropped
        (2 * NTSC, "01:01:00;04", 219_384),
    ],
)
def test_a_timeline_has_the_frames_of_the_clips(tmp_path, ending, rate, timecode, zero):
    video = tmp_path / "été 2026/Zoë's #1 [a] 50%.mov"
    write_clock(video, 250, fps=rate, timecode=timecode, sound=(0, 250))
    spans = [(video, 1, 2.5), (video, 0, 0.01), (video, 3.003, 99), (video, 1, 2.5)]
    clips = [numbers(save(tmp_path / "clip.mp4", span)) for span in spans]
    timeline = read(save(tmp_path / f"a{ending}", *spans), rate)
    (picture,), (sound,) = timeline.video_tracks(), timeline.audio_tracks()
    assert frames(picture) == frames(sound) == [(video, zero + c[0], len(c)) for c in clips]
    assert timeline.duration().value == pytest.approx(sum(map(len, clips)))
    assert timeline.duration().rate == pytest.approx(float(rate))
    for clip in picture:
        said = [marker.name for marker in clip.markers]
        if ending == ".edl":
            said = [c.removeprefix("COMMENT: ") for c in clip.metadata["cmx_3600"]["comments"]]
        assert said == [SENTENCE] and clip.name == video.name


@pytest.mark.parametrize("ending", [".otio", ".xml"])
def test_mixed_rates_keep_their_own_frames_and_their_sound_in_step(tmp_path, ending):
    film = write_clock(tmp_path / "a.mov", fps=FILM, timecode="01:00:00:00", sound=(0, 100))
    pal = write_clock(tmp_path / "b.mkv", fps=25, timecode="10:00:00:00")
    ntsc = write_clock(tmp_path / "c.mp4", fps=NTSC, sound=(0, 100), layout="stereo")
    spans = [
        (video, 1.001, 1.001 + (n + 0.5) / rate)
        for n in range(20)
        for video, rate in [(film, FILM), (pal, 25), (ntsc, NTSC)]
    ]
    timeline = read(save(tmp_path / f"a{ending}", *spans))
    (picture,), sounds = timeline.video_tracks(), timeline.audio_tracks()
    assert frames(picture) == [
        (video, first, n + 1)
        for n in range(20)
        for video, first in [(film, 86_424), (pal, 900_025), (ntsc, 30)]
    ]
    rates = [clip.source_range.start_time.rate for clip in picture[:3]]
    assert rates == pytest.approx([23.976, 25, 29.97], abs=1e-3)

    def starts(track, *videos):
        clips = zip(track.find_clips(), frames(track), strict=True)
        return [c.range_in_parent().start_time.to_seconds() for c, f in clips if f[0] in videos]

    assert starts(sounds[0], film, pal, ntsc) == pytest.approx(starts(picture, film, ntsc))
    if ending == ".xml":  # which has a track for each channel
        assert starts(sounds[1], film, pal, ntsc) == pytest.approx(starts(picture, ntsc))


def test_handles_lie_around_the_marker(tmp_path):
    video = write_clock(tmp_path / "a.mov", fps=25, timecode="01:00:00:00")
    spans = (video, 2, 2.4), (video, 0.2, 3.8)
    (track,) = read(save(tmp_path / "a.otio", *spans, handles=1)).tracks
    assert frames(track) == [(video, 90_025, 60), (video, 90_000, 100)]
    marked = track[0].markers[0].marked_range
    assert (marked.start_time.to_timecode(), marked.duration.value) == ("01:00:02:00", 10)
    item = ElementTree.parse(save(tmp_path / "a.xml", *spans, handles=1)).find(".//clipitem")
    places = "in", "out", "marker/in", "marker/out", "file/timecode/string", "file//width"
    assert [*map(item.findtext, places)] == ["25", "85", "50", "60", "01:00:00:00", "64"]


@pytest.mark.parametrize(("kind", "mark"), [("DROP", ";"), ("NON-DROP", ":")])
def test_an_edl_has_the_files_own_timecode(tmp_path, kind, mark):
    options = {"fps": NTSC, "timecode": f"01:00:00{mark}00"}
    video = write_clock(tmp_path / "a.mov", sound=(0, 100), layout="stereo", **options)
    silent = write_clock(tmp_path / "b.mov", **options)
    spans = (video, 1.001, 2.002), (silent, 0, 1.001)
    text = save(tmp_path / "cut.edl", *spans, sentence="two\n003  lines").read_text()
    assert text.startswith(f"TITLE: cut\nFCM: {kind} FRAME\n")
    assert [line.split() for line in re.findall(r"(?m)^\d.*", text)] == [
        line.replace(";", mark).split()
        for line in [
            "001 AX AA/V C 01:00:01;00 01:00:02;00 00:00:00;00 00:00:01;00",
            "002 AX V C 01:00:00;00 01:00:01;00 00:00:01;00 00:00:02;00",
        ]
    ]


def test_frames_count_from_the_pictures_start(tmp_path):
    video = write_clock(tmp_path / "a.mkv", fps=12, start=24, sound=(0, 124))
    assert numbers(save(tmp_path / "a.mp4", (video, 3, 4))) == [*range(12, 24)]
    assert frames(read(save(tmp_path / "a.otio", (video, 3, 4))).tracks[0]) == [(video, 12, 12)]


@pytest.mark.parametrize(
    ("ending", "files", "cause"),
    [
        (".edl", [{"fps": 25}, {"fps": FILM}], r"0\.mov has 25 .*1\.mov has 23\.976 "),
        (".edl", [{"fps": NTSC, "timecode": "01:00:00;00"}, {"fps": NTSC}], "drop-frame, and"),
        (".edl", [{"fps": 25, "timecode": "23:59:59:10"}], "midnight"),
        (".edl", [{"fps": 12}], r"0\.mov has 12 frames"),
        (".xml", [{"fps": 25}, {"fps": 12.5}], r"1\.mov has 12\.5 frames"),
    ],
)
def test_what_a_form_cannot_hold_is_refused(tmp_path, ending, files, cause):
    spans = [(write_clock(tmp_path / f"{n}.mov", 30, **f), 0, 1) for n, f in enumerate(files)]
    with pytest.raises(InputError, match=cause):
        save(out := tmp_path / f"a{ending}", *spans)
    assert not out.exists()
    assert len(read(save(tmp_path / "a.otio", *spans)).tracks[0]) == len(files)


def test_an_edl_has_three_digits_for_its_events(tmp_path):
    span = write_clock(tmp_path / "a.mp4", 30, fps=25), 0, 1
    assert "\n999  AX" in save(tmp_path / "a.edl", *[span] * 999).read_text()
    with pytest.raises(InputError, match="not 1,000"):
        save(tmp_path / "a.edl", *[span] * 1000)
