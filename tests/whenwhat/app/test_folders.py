"""How the app follows its folder between searches."""

import time

import pytest

import whenwhat
from input_pipeline.text.subtitles import Cue, webvtt
from tests.support.colour_videos import write_colours
from tests.support.tiny_backbones import write_colour_backbone
from whenwhat.app import folders
from whenwhat.app.server import create_app
from whenwhat.app.session import Session


@pytest.fixture
def video(tmp_path):
    return write_colours(tmp_path / "videos/a.mp4", "rrrrgggg")


@pytest.fixture
def follow(tmp_path_factory):
    clip, bert = (write_colour_backbone(tmp_path_factory.mktemp(k), k) for k in ("clip", "bert"))
    opened = []

    def follow(path):
        opened.append(folders.IndexedFolder(path, whenwhat.Library(path, clip, subtitles=bert)))
        opened[-1].refresh()
        return settled(opened[-1])

    yield follow
    for folder in opened:
        folder.close()


def settled(folder):
    deadline = time.monotonic() + 60
    while folder.is_indexing:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return folder


@pytest.mark.parametrize("is_one_video", [False, True])
def test_a_new_or_changed_track_is_found_by_the_next_search(follow, video, is_one_video):
    folder = follow(video if is_one_video else video.parent)
    for words in ("the square", "a blue square"):
        video.with_suffix(".vtt").write_text("".join(webvtt([Cue(5, 7, words)])))
        folder.catch_up()
        assert settled(folder).library.search(["square"])[0][0].subtitle == words


def test_a_broken_video_does_not_make_each_search_index_again(follow, video, caplog):
    video.with_stem("broken").write_text("not a video")
    folder = follow(video.parent)
    caplog.clear()
    folder.catch_up()
    assert len(settled(folder).problems) == 1 and not caplog.records


def test_a_slow_listing_follows_the_answer(follow, video, monkeypatch):
    monkeypatch.setattr(folders, "_SLOW_LISTING_SECONDS", -1)
    folder = follow(video.parent)
    client = create_app(Session(folder, folder, None, None, [], 0)).test_client()
    write_colours(video.with_stem("b"), "bbbb")
    with client.get("/api/search?sentence=red&count=1") as response:
        assert response.json["moments"][0]["name"] == "a" and [*folder.files] == ["a"]
    assert [*settled(folder).library.videos] == ["a", "b"]
