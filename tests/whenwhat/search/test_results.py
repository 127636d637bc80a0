import pytest

import whenwhat
from input_pipeline.text.subtitles import read_track
from input_pipeline.video.finding import find_videos
from tests.support.clock_videos import numbers_shown, write_clock
from tests.support.small_runs import lines
from whenwhat.checking import check_data, resolve
from whenwhat.search.library import Result
from whenwhat.search.results import write_clips, write_edit, write_results
from whenwhat_core.backbones.hub import DEMO_BACKBONE
from whenwhat_core.runs.folder import RunFolder

SENTENCES = ['=cmd|"a", <b>', "../犬 -1", "nothing"]


@pytest.fixture
def results(tmp_path):
    for name in ("-a.mp4", "2023/b.mp4", "2023/b.avi"):
        write_clock(tmp_path / "videos" / name, 40)
    first, second, third = (
        Result(video=name, path=path, start=2.0 - n, end=3.5, score=0.9 - n / 4, subtitle="")
        for n, (name, path) in enumerate(find_videos(tmp_path / "videos").items())
    )
    return [[first, second], [third], []]


def test_the_sheet_is_one_that_training_reads(tmp_path, results):
    write_results(sheet := tmp_path / "found.csv", SENTENCES, results, tmp_path / "videos")
    config = whenwhat.load_config("custom")
    config.data.update(
        train=str(sheet), val=str(sheet), features=str(tmp_path / "videos"), backbone=DEMO_BACKBONE
    )
    checked = check_data(*resolve(config), RunFolder(tmp_path / "run"), begun=False)
    assert [(s.video, s.text, s.spans) for s in checked.splits["train"].sentences] == [
        ("-a.mp4", SENTENCES[0], ((2, 3.5),)),
        ("2023/b.avi", SENTENCES[0], ((1, 3.5),)),
        ("2023/b.mp4", SENTENCES[1], ((0, 3.5),)),
    ]


def test_lines_have_the_best_first_and_a_track_the_earliest(tmp_path, results):
    for name in ("a.jsonl", "a.vtt"):
        write_results(tmp_path / name, SENTENCES, results, tmp_path / "videos")
    assert lines(tmp_path / "a.jsonl")[0] == {
        "peak": 0,
        "strength": "strong",
        **{"video": "-a.mp4", "start": 2, "end": 3.5, "sentence": SENTENCES[0], "score": 0.9},
        **{"subtitle": "", "path": str(tmp_path / "videos/-a.mp4")},
    }
    assert (tmp_path / "a.vtt").read_text().split("\n")[2] == "00:00:00.000 --> 00:00:03.500"
    assert read_track(tmp_path / "a.vtt")[2] == (2, 3.5, f"{SENTENCES[0]} -a.mp4")


def test_clips_are_named_for_their_moments_and_replace_nothing(tmp_path, results):
    (tmp_path / "clips").mkdir()
    (taken := tmp_path / "clips/cmd-a-b_01_a_0h00m02s.mp4").write_text("mine")
    paths = write_clips(tmp_path / "clips", SENTENCES, results)
    assert [str(path.relative_to(tmp_path / "clips")) for path in paths] == [
        "cmd-a-b_01_a_0h00m02s_2.mp4",
        "cmd-a-b_02_2023-b-avi_0h00m01s.mp4",
        "犬-1_01_2023-b-mp4_0h00m00s.mp4",
    ]
    assert taken.read_text() == "mine" and numbers_shown(paths[1], 0.1) == [*range(10, 35)]

    results[0][0].path.unlink()
    with pytest.raises(whenwhat.InputError, match=r"1 of 3 clips could not be cut.*-a\.mp4"):
        write_clips(tmp_path / "others", SENTENCES, results)
    assert len([*(tmp_path / "others").iterdir()]) == 2


def test_handles_lengthen_clips_as_far_as_the_video_goes(tmp_path, results):
    paths = write_clips(tmp_path / "clips", SENTENCES, results, handles=1.2)
    assert paths[0].name == "cmd-a-b_01_a_0h00m02s.mp4"
    assert [numbers_shown(path, 0.1) for path in paths[:2]] == [[*range(8, 40)], [*range(40)]]


def test_a_joined_video_replaces_only_its_own_kind(tmp_path, results):
    for handles, (first, second, stop) in [(0, (20, 10, 35)), (0.2, (18, 8, 37))]:
        write_edit(path := tmp_path / "all.MP4", SENTENCES, results, handles)
        expected = [*range(first, stop), *range(second, stop), *range(stop)]
        assert numbers_shown(path, 0.1) == expected

    mine, written = results[1][0], path.read_bytes()
    for out, found, cause in [
        (mine.path, results[0], "did not write"),
        (path, [mine._replace(path=path)], "this command or its run needs"),
        (path, [], "no moments"),
        (path, [mine, mine._replace(start=9, end=10)], "before 9.00 s"),
    ]:
        with pytest.raises(whenwhat.InputError, match=cause):
            write_edit(out, ["a"], [found])
    assert path.read_bytes() == written
