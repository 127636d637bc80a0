"""Which video a track belongs to."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.text.tracks import tracks_beside
from input_pipeline.video.finding import find_videos


def owners(folder, files):
    """Track -> video, by their paths within the folder."""
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    videos = find_videos(folder)
    return sorted(
        (track.relative_to(folder).as_posix(), videos[name].relative_to(folder).as_posix())
        for name, track in tracks_beside(videos)
    )


@pytest.mark.parametrize(
    ("track", "video", "others"),
    [
        ("talk.edited.en.srt", "talk.edited.mp4", ["talk.mp4"]),
        ("talk.mp4.srt", "talk.mp4", ["talk.avi"]),
        ("Talk.srt", "Talk.mp4", ["talk.mp4"]),
        ("talk_en.srt", "talk.mp4", []),
        ("talk (English).srt", "talk.mp4", []),
        ("f/Subs/2_English.srt", "f/film.mkv", []),
        ("Subs/e2/3_French.srt", "e2.mkv", ["e1.mkv"]),
        ("talk_2.srt", None, ["talk.mp4"]),
        ("talk.radio.srt", None, ["talk.mp4", "talk.radio.mp3"]),
        ("Subs/2_English.srt", None, ["e1.mkv", "e2.mkv"]),
        ("Subs/other.srt", None, ["e1.mkv"]),
    ],
)
def test_a_track_goes_to_its_own_video_or_to_none(tmp_path, track, video, others):
    found = owners(tmp_path, [track, *filter(None, [video]), *others])
    assert found == ([(track, video)] if video else [])


TITLES = st.lists(
    st.sampled_from(["Home", "Movie", "Café", "2024", "edited"]), min_size=1, max_size=3
)
TAGS = st.sampled_from(
    ["", ".en", ".es-419", ".English - SDH", ".default.en.forced", ".en-xQ7-4Ab"]
)
SPELLINGS = st.sampled_from([str, str.lower, str.upper, lambda x: unicodedata.normalize("NFD", x)])
TRACKS = st.tuples(
    st.sampled_from(["", "Subs/"]), SPELLINGS, TAGS, st.sampled_from([".srt", ".VTT", ".ass"])
)


@given(st.dictionaries(TITLES.map(".".join), TRACKS, min_size=1, max_size=6))
def test_generated_names_are_paired_rightly(tmp_path_factory, tracks):
    pairs = [
        (f"{folder}{spell(title)}{tag}{ending}", f"{title}.mp4")
        for title, (folder, spell, tag, ending) in tracks.items()
    ]
    files = [file for pair in pairs for file in pair]
    assert owners(tmp_path_factory.mktemp("names"), files) == sorted(pairs)
