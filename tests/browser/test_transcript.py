"""The transcript beside the player."""

import pytest
from playwright.sync_api import expect

from input_pipeline.text.subtitles import Cue, webvtt
from tests.support.clock_videos import write_clock
from tests.support.tiny_backbones import write_colour_backbone


@pytest.fixture(scope="module")
def app(start_app, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transcript")
    write_clock(folder / "videos/a.mp4")
    write_clock(folder / "videos/b.mp4", first=100)
    cues = [Cue(1, 3, "Good morning."), Cue(6, 9, "Is 1 < 2 & <b?")]
    (folder / "videos/a.vtt").write_text("".join(webvtt(cues)))
    run = write_colour_backbone(folder / "clip", "clip")
    with start_app(folder, run, "--videos=videos") as app:
        yield app


def test_a_click_on_a_sentence_jumps_there(page):
    entries = page.locator("#cues .entry")
    expect(entries.locator("span")).to_have_text(["Good morning.", "Is 1 < 2 & <b?"])
    assert entries.first.bounding_box()["x"] > page.locator("#player").bounding_box()["x"] + 300
    entries.last.click()
    expect(entries.last).to_have_attribute("aria-current", "true")
    assert page.locator("#player").evaluate("p => p.currentTime") == pytest.approx(6, abs=0.01)
    page.locator("#videos .card").last.click()
    expect(page.locator("#transcript")).to_be_hidden()
