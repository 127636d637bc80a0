"""Which files are videos, what they are called, and which id stands for which."""

import logging
import os
import tempfile
import unicodedata
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from input_pipeline.features.collection import holds_many, holds_videos, resolve_ids, video_file
from input_pipeline.features.readers import FeatureSource
from input_pipeline.video.finding import find_videos, list_folder, locate_videos
from input_pipeline.video.ids import VideoIds, may_be_same, unify
from input_pipeline.video.timeline import duration_of
from tests.support.clock_videos import numbers_shown, write_clock
from whenwhat_core.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_whatever_ffmpeg_reads_is_a_video_and_the_rest_is_named_in_a_line(tmp_path, caplog):
    videos = {"a.ts": {}, "b.MTS": {"format": "mpegts"}, "c.gif": {"codec": "gif"}}
    for name, options in (videos | {"d.cam": {"format": "matroska"}}).items():
        path = write_clock(tmp_path / name, 20, **options)
        assert numbers_shown(path) == [0, 10]
        assert video_file(str(path)) == path and not holds_many(str(path))
    for name in ("still.gif", "still.webp", "still.ppm"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    with wave.open(str(tmp_path / "sound.snd"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    (tmp_path / "code.ts").write_text("export const answer = 42;\n")
    (tmp_path / "notes.nfo").write_text("Filmed in the garden.\n" * 100)
    os.mkfifo(tmp_path / "pipe.mp4")
    touch(tmp_path, *(f"photos/{number}.jpg" for number in range(1200)), "._a.ts")
    with caplog.at_level(logging.INFO, "input_pipeline"):
        assert list(find_videos(tmp_path)) == ["a", "b", "c", "d"]
    (line,) = caplog.messages
    assert all(part in line for part in ("code.ts", "still.gif", "sound.snd", "1,200 .jpg files"))
    with pytest.raises(InputError, match="is a still picture"):
        duration_of(tmp_path / "still.gif")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile a.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(write_clock(tmp_path / "a.ts", 20).parent)
    (tmp_path / name).write_text(text)
    assert list(find_videos(tmp_path)) == ["a"]
    with pytest.raises(InputError, match="cannot be read as a video"):
        numbers_shown(Path(name))


def test_linked_folders_are_followed_once_and_never_upwards(tmp_path):
    touch(tmp_path, "videos/real/a.mp4", "disk/b.mp4", "sibling/c.mp4")
    links = {"linked": "disk", "alias": "videos/real", "real/loop": "videos", "up": ".", "no": "x"}
    for link, target in links.items():
        (tmp_path / "videos" / link).symlink_to(tmp_path / target)
    assert list(find_videos(tmp_path / "videos")) == ["linked/b", "real/a"]


def test_a_video_is_called_by_its_path_with_the_ending_only_where_needed(tmp_path):
    touch(tmp_path, "2023/clip.mp4", "2024/clip.mp4", "a.mp4", "A.avi", "b.1.mov")
    assert list(find_videos(tmp_path)) == ["2023/clip", "2024/clip", "A.avi", "a.mp4", "b.1"]


@pytest.mark.parametrize(
    ("files", "wanted", "expected"),
    [
        (["a.mp4", "stray.npy"], [], True),
        (["a.mp4", "features/a.npy", "features/recipe.json"], ["a"], True),
        (["a.mp4", "x.npy", "y.npy"], ["a"], True),
        (["a.mp4", "a.npy"], ["a"], False),
        (["sample.mp4", "x.npy", "y.npy"], [], False),
        (["sample.mp4", "2023/x.npy"], ["x"], False),
    ],
)
def test_a_folder_with_videos_and_arrays_counts_as_what_it_is_for(
    tmp_path, files, wanted, expected
):
    assert holds_videos(touch(tmp_path, *files), wanted) == expected


NAMES = [
    *("2023/clip", "2024/clip", "deep/er/only", "top", "sub/top", "v_x", "x", "v_y", "café"),
    *("a.mp4", "a.avi", "b.mp4", "door_240101_093000", "yard", "frontdoor01_240101_093000"),
    *("abcdefghijk_000010_000020", "ABCDEFGHIJK", "v_v_123456789"),
]


@pytest.mark.parametrize(
    ("video", "name"),
    [
        ("2023/clip.mp4", "2023/clip"),
        (".\\2024\\clip.MP4", "2024/clip"),
        ("./2024/clip", "2024/clip"),
        ("clip", None),
        ("2025/clip", None),
        ("only.mp4", "deep/er/only"),
        ("other/only", None),
        ("top.mp4", "top"),
        ("other/yard", None),
        ("x.mp4", "x"),
        ("v_x.mp4", "v_x"),
        ("y", "v_y"),
        (unicodedata.normalize("NFD", "café.mov"), "café"),
        ("a", None),
        ("a.AVI", "a.avi"),
        ("b", "b.mp4"),
        ("b.avi", None),
        ("door_240315_170000", None),
        ("door", None),
        ("yard_240315_170000", None),
        ("frontdoor01", None),
        ("yard_000010_000020", None),
        ("abcdefghijk", "abcdefghijk_000010_000020"),
        ("abcdefghijk_000020_000030", None),
        ("ABCDEFGHIJK_000005_000015", "ABCDEFGHIJK"),
        ("v_123456789", "v_v_123456789"),
    ],
)
def test_an_id_finds_its_own_video_or_none(video, name):
    assert VideoIds(NAMES).find(video) == name


def test_spellings_are_merged_only_if_they_are_one_video():
    different = [
        "a.mp4",
        "a.avi",
        "x",
        "v_x",
        "1/c",
        "2/c",
        "c",
        "d_240101_093000",
        "d_240315_170000",
    ]
    assert len({*unify(different).values()}) == len(different)
    assert unify(["b.mov", "./b", "b"]) == dict.fromkeys(["b.mov", "./b", "b"], "./b")
    assert may_be_same("v_x", "x.avi") and not may_be_same("x.mp4", "x.avi")
    assert VideoIds(["a", "b"]).resolve(["a.mp4", "a.avi", "b", "b.avi"]) == {
        "b": "b",
        "b.avi": "b",
    }


@pytest.mark.parametrize("ending", ["mp4", "npy"])
def test_ids_resolve_to_the_files_without_any_being_read(tmp_path, ending):
    touch(tmp_path, f"train-4.{ending}", f"2023/clip.{ending}")
    names = resolve_ids([tmp_path], ["train-4", "train-4.mp4", "clip", "2023\\clip.mp4", "absent"])
    assert [*names.values()] == ["train-4", "train-4", "2023/clip", "2023/clip", "absent"]


def test_a_missing_or_ambiguous_id_is_refused_with_the_cause(tmp_path):
    touch(tmp_path, "2023/clip.mp4", "2024/clip.mp4", "a.mp4")
    with pytest.raises(InputError, match="clip could be 2023/clip or 2024/clip"):
        locate_videos(tmp_path, find_videos(tmp_path), ["clip"])
    with pytest.raises(InputError, match=r"no file for these videos: a\.avi"):
        locate_videos(tmp_path, find_videos(tmp_path), ["a.avi"])
    np.save(tmp_path / "door_240101_093000.npy", np.ones((2, 2)))
    with pytest.raises(InputError, match="no features for 1 of 2 videos: door_240315_170000"):
        FeatureSource.open(tmp_path).require(["door_240101_093000", "door_240315_170000"])


def test_subfolders_of_other_features_are_not_mixed_in(tmp_path, caplog):
    touch(tmp_path, "one/a.npy", "two/b.npy")
    for folder, step in {"one": 1, "two": 2}.items():
        (tmp_path / folder / "recipe.json").write_text(f'{{"backbone": "b", "step": {step}}}')
    with pytest.raises(InputError, match="hold different features"):
        FeatureSource.open(tmp_path)
    (tmp_path / "recipe.json").write_text('{"backbone": "b", "step": 2}')
    assert FeatureSource.open(tmp_path).names == ["two/b"] and "Left out" in caplog.text


def test_a_folder_of_pickles_is_told_how_to_convert_them(tmp_path):
    with pytest.raises(InputError, match=r"a\.pt are pickles.*numpy\.save"):
        FeatureSource.open(touch(tmp_path, "a.pt"))


def test_a_library_has_no_bins_snapshots_thumbnails_or_proxies(tmp_path):
    own = [
        *("party.mp4", "100GOPRO/GX010001.MP4", "DJI_0001.MP4", "shoot/A001.mov"),
        *("Photos.photoslibrary/originals/0/a.mov", "Cut.fcpbundle/Day/Original Media/b.mov"),
        *("Proxies/only_copy.mov", "recycle/c.mp4", "M4ROOT/CLIP/C0001.MP4"),
    ]
    folders = """
        @eaDir/party.mp4, #recycle, #snapshot/GMT-2024, @Recycle, @Recently-Snapshot, .@__thumb,
        $RECYCLE.BIN/S-1-5, $Recycle.Bin, System Volume Information, .thumbnails, .Trash-1000,
        Photos.photoslibrary/resources/renders, Cut.fcpbundle/Day/Transcoded Media/Proxy Media,
        Cut.fcpbundle/Day/Render Files, Adobe Premiere Pro Video Previews/a.PRV, M4ROOT/SUB
    """
    others = [f"{folder.strip()}/x.mp4" for folder in folders.split(",")]
    others += [".trashed-1700000000-x.mp4", "shoot/Proxies/A001_Proxy.mov", "shoot/Proxy/A001.mp4"]
    touch(tmp_path, *own, *others)
    for name in ("100GOPRO/GL010001.LRV", "DJI_0001.LRF"):
        write_clock(tmp_path / "real.mp4", 2).rename(tmp_path / name)
    assert {*find_videos(tmp_path).values()} == {tmp_path / name for name in own}


@pytest.mark.parametrize(
    ("glob", "left"),
    [("drafts", "a b"), ("drafts/", "a b"), ("*.mov", "a 2024/drafts/c"), ("2024/*", "a b")],
)
def test_a_glob_excludes_files_and_folders_by_name_or_path(tmp_path, glob, left):
    touch(tmp_path, "a.mp4", "b.mov", "2024/drafts/c.mp4")
    assert sorted(list_folder(tmp_path, [glob]).videos) == sorted(left.split())


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_an_entry_that_may_not_be_read_is_named_and_costs_only_itself(caplog):
    with tempfile.TemporaryDirectory() as name:
        top = touch(Path(name), "videos/a.mp4", "videos/flat/sub/b.mp4", "closed/inner/c.mp4")
        (top / "videos/flat/notes.xyz").touch()
        (top / "videos/link").symlink_to(top / "closed/inner")
        for folder, mode in {".": 0o755, "videos/flat": 0o644, "closed": 0}.items():
            (top / folder).chmod(mode)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may read anything
        try:
            assert list(find_videos(top / "videos")) == ["a"]
        finally:
            os.seteuid(user)
    assert "flat/sub: Permission denied" in caplog.text and "link: Permission" in caplog.text
