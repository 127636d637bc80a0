"""The page saves the results on show, and the labels, for an editor."""

from pathlib import Path

import opentimelineio as otio
from playwright.sync_api import expect

from tests.support.clock_videos import numbers_shown


def save(page, form, choice, folder):
    page.locator(f"{form} select").select_option(choice)
    with page.expect_download() as download:
        page.locator(f"{form} button").click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    expect(page.locator(f"{form} .message")).to_contain_text(f"Saved as {path.name}")
    return path


def test_labels_and_results_become_timelines_and_one_video(page, app, tmp_path):
    expect(page.locator("#save-labels")).to_be_hidden()
    rows = "clock,2,3,it counts", "gone,0,1,it counts", "old,50,51,it counts slowly"
    (app.folder / "videos-labels.csv").write_text("\n".join(["video,start,end,sentence", *rows]))
    page.reload()
    joined = save(page, "#save-labels", "mp4", tmp_path)
    assert numbers_shown(joined, 0.1) == [*range(20, 30), *[100] * 5, *[101] * 5]
    expect(page.locator("#save-labels")).to_contain_text("not in the folder are left out")
    page.locator("#save-labels select").select_option("edl")
    page.get_by_role("button", name="Save labels").click()
    expect(page.locator("#save-labels .error")).to_contain_text("has 10 frames a second")

    page.get_by_label("Describe a moment").fill("it counts")
    page.keyboard.press("Enter")
    expect(page.locator("#moments .strength").first).to_have_text("label")
    path = save(page, "#save-results", "otio", tmp_path)
    (track,) = otio.adapters.read_from_file(str(path)).video_tracks()
    assert path.name == "it-counts.otio"
    assert len(track) == page.locator("#moments .strength:not(.weak)").count()
    assert Path.from_uri(track[0].media_reference.target_url) == app.folder / "videos/clock.mp4"
    assert (track[0].source_range.start_time.value, track[0].duration().value) == (20, 10)
    assert track[0].markers[0].name == "it counts"
