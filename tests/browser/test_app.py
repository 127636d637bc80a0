"""The page, in headless Chromium. Its main flows also run in Firefox."""

import contextlib
import re
import shutil
import subprocess
import time

import pytest
from playwright.sync_api import Error, expect

import whenwhat
from input_pipeline.annotations.sentences import read_sentences
from tests.support.clock_videos import numbers_shown, write_clock
from tests.support.colour_videos import write_colours
from tests.support.tiny_backbones import write_colour_backbone
from whenwhat.timed_files import short_time

in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

# The number that a clock video's frame shows on the screen.
SHOWN = """() => {
  const canvas = new OffscreenCanvas(64, 32).getContext("2d");
  canvas.drawImage(document.querySelector("video"), 0, 0, 64, 32);
  const bit = (n) => canvas.getImageData(8 + 16 * (n % 4), 8 + 16 * (n >> 2), 1, 1).data[0] > 128;
  return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, n) => sum + (bit(n) << n), 0);
}"""
# Each text on show that is small, or faint against what lies behind it.
HARD_TO_READ = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3)
    .map((c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return channels(colour)[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  return [...document.querySelectorAll("body *")].filter((node) => {
    if (!hasText(node) || !node.checkVisibility()) return false;
    const { color, fontSize } = getComputedStyle(node);
    const ratio = light(color) / light(behind(node));
    return parseFloat(fontSize) < 12 || Math.max(ratio, 1 / ratio) < 4.5;
  }).map((node) => node.textContent);
}"""


@pytest.fixture(scope="module")
def library(app, runs):
    return whenwhat.Library(app.folder / "videos", runs[0])


@pytest.fixture(scope="module")
def sentences(library, runs):
    """Two whose best moments are in different videos, the first of them not in `a`."""
    texts = [each.text for each in read_sentences(runs[0] / "data/test.jsonl")[:12]]
    best = {f[0].video: t for t, f in zip(texts, library.search(texts), strict=True) if f}
    return sorted(best.values(), key=lambda text: text == best.get("a"))[:2]


def search(page, sentence):
    page.get_by_label("Describe a moment").fill(sentence)
    page.keyboard.press("Enter")


def open_video(page, name):
    page.locator("#videos").get_by_title(name, exact=True).click()
    wait_for_video(page, name)


def wait_for_video(page, name):
    expect(page.locator("#video-name")).to_have_text(name)
    wait_for_player(page, "player.videoWidth > 0 && player.readyState > 1")


def wait_for_player(page, condition):
    """Polls, since the page's policy forbids the `eval` that Playwright's own waiting needs."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if page.locator("video").evaluate(f"(player) => {condition}"):
            return
        page.wait_for_timeout(50)
    raise AssertionError(f"{condition} at {page.locator('video').evaluate('p => p.currentTime')}")


def stops_at(page, seconds):
    wait_for_player(page, f"player.paused && Math.abs(player.currentTime - {seconds}) < 0.006")
    wait_for_player(page, "!player.seeking && player.readyState > 1")


def play(page, button, start, end):
    """Presses the button, and waits until the player has run from start to end."""
    page.locator("video").evaluate("""(player) => {
      Object.assign(player, { seeks: [], hasPlayed: false });
      player.onseeking = () => player.seeks.push(player.currentTime);
      player.onplay = () => { player.hasPlayed = true; };
    }""")
    button.click()
    began = f"player.seeks.some((time) => Math.abs(time - {start}) < 0.01)"
    wait_for_player(page, f"player.hasPlayed && {began}")
    stops_at(page, end)


def expect_frame(page, number):
    wait_for_player(page, f"({SHOWN})() === {number}")


def set_edges(page, start, end):
    page.get_by_label("Start", exact=True).fill(start)
    page.get_by_label("End", exact=True).fill(end)
    page.keyboard.press("Tab")


def span(moment):
    return f"{short_time(moment.start + 1e-3)}\N{EN DASH}{short_time(moment.end + 1e-3)}"


def expect_cards(page, found):
    expect(page.locator("#moments li")).to_have_text(
        [f"{span(each)}{each.video}{each.strength}More like this" for each in found]
    )


def expect_results(page, library, sentence):
    expect(page.locator("#results-sentence")).to_have_text(sentence)
    expect_cards(page, found := library.search([sentence], top=12)[0])
    return found


def tenths(seconds):
    whole, tenth = divmod(round(10 * seconds), 10)
    return short_time(whole) + (f".{tenth}" if tenth else "")


@contextlib.contextmanager
def held_back(page, pattern):
    """Requests that match are answered only after the block."""
    routes = []
    page.route(re.compile(pattern), lambda route: routes.append(route))
    yield routes
    assert routes
    for route in routes:
        with contextlib.suppress(Error):  # the page may have withdrawn it
            route.continue_()
    page.unroute_all()
    page.wait_for_timeout(1000)


def test_a_click_plays_a_moment_to_its_end_as_often_as_one_likes(page, library, sentences):
    expect(page.locator("#index-state")).to_contain_text("5 of 6 videos indexed")
    expect(page.locator("#problems")).to_contain_text("zero.mp4 cannot be read")
    search(page, sentences[0])
    best, *others = expect_results(page, library, sentences[0])
    thumbnail = page.locator("#moments .card").first.locator("img.loaded")
    expect(thumbnail).to_have_attribute("src", re.compile(f"at={best.peak:.3f}$"))
    for _ in range(2):
        play(page, page.locator("#moments .card").first, best.start, best.end)
    expect(page.locator("#video-name")).to_have_text(best.video)
    own = [each for each in [best, *others] if each.video == best.video]
    own += [
        each
        for each in library.search([sentences[0]], 50, [best.video])[0]
        if each.strength != "weak" and each not in own
    ]
    expect(page.locator("#own-moments button")).to_have_text(
        [f"{each.strength} {span(each)}" for each in own]
    )
    points = page.locator("#curve polygon").get_attribute("points").split()[2:-2]
    _, scores = library.row_scores(best.video, sentences[0])
    assert [1 - float(point.split(",")[1]) for point in points] == pytest.approx(scores, abs=1e-4)


def test_examples_warnings_and_errors_are_on_the_page(page, library):
    (example := page.locator("#examples button").first).click()
    expect_results(page, library, example.inner_text())
    search(page, "the <b>xyzzy</b> grows")
    expect(page.locator("#results-message")).to_contain_text("does not know these words: b, xyzzy")
    expect(page.locator("#results-sentence")).to_have_text("the <b>xyzzy</b> grows")
    search(page, "no circle, then a square")
    expect(page.locator("#results-message .warning")).to_contain_text(
        ['"no" is not understood', '"then" is not understood']
    )
    search(page, "red " * 200)
    expect(page.locator("#results-message")).to_contain_text("A sentence is cut to")
    search(page, "<>")
    expect(page.locator("#results-message")).to_have_text("The sentence '<>' has no words.")
    expect(page.locator("#moments")).to_be_empty()
    search(page, " ")
    expect(page.locator("#page-message")).to_contain_text("Type what to look for")


def test_a_second_sentence_overtakes_the_first(page, library, sentences):
    with held_back(page, rf"/api/(search|timeline).*{re.escape(sentences[0].replace(' ', '+'))}"):
        search(page, sentences[0])
        expect(page.locator("#results-message")).to_have_text("Searching…")
        search(page, sentences[1])
        expect_results(page, library, sentences[1])
        expect(page.locator("#curve polygon")).not_to_have_attribute("points", "")
        timeline = page.locator("#curve").inner_html()
    expect_results(page, library, sentences[1])
    assert page.locator("#curve").inner_html() == timeline


def test_nothing_of_one_video_appears_under_the_next(page, library, sentences):
    search(page, sentences[0])
    best = expect_results(page, library, sentences[0])[0]
    open_video(page, best.video)
    page.get_by_role("button", name="What changed?").click()
    expect(page.locator("#caption")).to_contain_text("before")
    expect(page.locator("#own-moments button").first).to_be_visible()
    parts = page.locator("#timeline-message, #own-moments, #log, #caption")

    with held_back(page, r"/api/(timeline|changes|caption)\?video=folder%2Fa&") as routes:
        open_video(page, "a")
        expect(parts).to_have_text(["Looking in this video…", "", "", ""])
        page.get_by_role("button", name="What changed?").click()
        open_video(page, "clock")
        expect(page.locator("#curve polygon")).not_to_have_attribute("points", "")
        expect(page.locator("#log-message")).not_to_contain_text("Looking")
        shown = parts.all_inner_texts()
        assert len(routes) == 3
    assert parts.all_inner_texts() == shown and shown[-1] == ""

    with held_back(page, r"/api/video\?video=folder%2Fa$"):
        page.locator("#videos").get_by_title("a", exact=True).click()
        open_video(page, "clock")
    expect(page.get_by_label("End", exact=True)).to_have_value("0:10")


def test_edges_are_adjusted_and_the_clip_and_the_label_have_them(page, app, tmp_path):
    open_video(page, "clock")
    set_edges(page, "2", "0:03,5")
    page.get_by_label("Start", exact=True).press("ArrowUp")
    stops_at(page, 2.1)
    expect_frame(page, 21)
    track, handle = page.locator("#track").bounding_box(), page.get_by_label("End of the moment")
    handle.hover()
    page.mouse.down()
    page.mouse.move(track["x"] + 0.395 * track["width"], track["y"])
    page.mouse.up()
    handle.press("ArrowRight")
    expect(page.get_by_label("End", exact=True)).to_have_value(re.compile(r"0:04\.0[3-7]"))
    clips = []
    page.on("request", lambda request: "/api/clip" in request.url and clips.append(request))
    with page.expect_download() as download:
        page.get_by_role("button", name="Save clip").dblclick(delay=100)
    download.value.save_as(clip := tmp_path / download.value.suggested_filename)
    assert len(clips) == 1
    assert clip.name == "clock_0h00m02s.mp4" and numbers_shown(clip, 0.1) == [*range(21, 41)]

    set_edges(page, "2.1", "11")
    page.get_by_label("What happens").fill("=it <i>counts</i>")
    page.get_by_role("button", name="Keep as label").click()
    expect(page.locator("#editor-message")).to_have_text("The video ends at 0:10.")
    set_edges(page, "2.1", "4")
    page.get_by_role("button", name="Keep as label").click()
    expect(page.locator("#editor-message")).to_contain_text("Kept")
    page.reload()
    page.locator("#label-list").get_by_text("=it <i>counts</i>").click()
    stops_at(page, 4)
    expect_frame(page, 39)
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("#label-list del")).to_have_count(1)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#label-list del")).to_have_count(0)
    (label,) = read_sentences(app.folder / "videos-labels.csv")
    assert (label.video, label.spans, label.text) == ("clock.mp4", ((2.1, 4),), "=it <i>counts</i>")


@in_both_browsers
def test_a_converted_video_plays_from_anywhere(page):
    """It has two frames a second, and is far longer than what is converted ahead."""
    open_video(page, "old")
    for start, end, last in [(100.5, 101.4, 202), (3, 3.8, 7), (124.2, 125, 249), (60, 60.3, 120)]:
        set_edges(page, str(start), str(end))
        play(page, page.get_by_role("button", name="Play moment"), start, end)
        expect_frame(page, last)
    page.locator("video").evaluate("p => { p.currentTime = 0; p.playbackRate = 16; p.play(); }")
    wait_for_player(page, "player.ended")
    expect_frame(page, 249)
    assert page.locator("video").evaluate("p => p.mozHasAudio ?? p.webkitAudioDecodedByteCount")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("phone.mov", {"codec": "libx265", "turns": 1, "sound": (0, 100)}),
        ("tape.avi", {"codec": "mpeg4"}),
        ("late.mp4", {"start": 50}),
    ],
)
def test_an_upload_shows_its_picture_and_can_be_left(page, app, tmp_path, name, options):
    before = sorted((app.folder / "videos").rglob("*"))
    page.locator("#upload-file").set_input_files(path := write_clock(tmp_path / name, **options))
    wait_for_video(page, path.stem)
    set_edges(page, "6.1", "6.5")
    play(page, page.get_by_role("button", name="Play moment"), 6.1, 6.5)
    expect_frame(page, 64)
    expect(page.locator("#videos [aria-current=true]")).to_contain_text(path.stem)
    expect(page.locator("#not-kept")).to_be_visible()
    open_video(page, "a")
    expect(page.locator("#videos [aria-current=true] .name")).to_have_text("a")
    assert sorted((app.folder / "videos").rglob("*")) == before


def test_a_damaged_video_is_reported(page):
    page.locator("#videos").get_by_title("zero", exact=True).click()
    expect(page.locator("#video-message")).to_contain_text("zero.mp4 cannot be read")


def test_bad_uploads_are_named(page, write):
    files = [write("notes.mp4", "words"), write("big.mp4", bytes(2**20 + 1))]
    page.locator("#upload-file").set_input_files(files)
    expect(page.locator("#uploads li")).to_contain_text(
        ["notes.mp4 cannot be read as a video", "big.mp4 is over the limit of 1 MB"]
    )


def test_the_log_jumps_and_any_time_gets_its_caption(page, app, runs):
    captioner = whenwhat.Captioner.load(runs[1])
    video = captioner.encode(app.folder / "videos/a.mp4")
    changes = [change.in_words() for change in captioner.changes(video)]
    open_video(page, "a")
    expect(page.locator("#log strong")).to_have_text([change.subject for change in changes])
    expect(page.get_by_label("Type of change")).to_be_hidden()
    log, player = (page.locator(part).bounding_box() for part in ("#log", "video"))
    assert log["x"] > player["x"] + player["width"] - 1
    page.locator("#log button").last.click()
    stops_at(page, changes[-1].timestamp)
    expect(page.locator("#log button").last).to_have_attribute("aria-current", "true")

    field = page.get_by_label("Time", exact=True)
    for typed, seconds in [("", changes[-1].timestamp), ("0:01.5", 1.5), ("24", 24)]:
        field.fill(typed)
        page.get_by_role("button", name="What changed?").click()
        subject, before, after, _ = captioner.caption(video, seconds).in_words()
        expect(page.locator("#caption time")).to_have_text(tenths(seconds + 2e-3))
        expect(page.locator("#caption")).to_contain_text(f"{subject}before{before}after{after}")
        expect(field).to_have_value(typed)
    field.fill("25")
    field.press("Enter")
    expect(page.locator("#caption-message")).to_have_text("The video ends at 0:24.")
    field.click()  # which fails if the error covers it

    open_video(page, "clock")  # whose sound outlasts its picture
    page.locator("video").evaluate("p => { p.currentTime = p.duration; }")
    page.get_by_role("button", name="What changed?").click()
    expect(page.locator("#caption time")).to_have_text("0:10")


@pytest.mark.parametrize(("width", "scheme"), [(1366, "light"), (1366, "dark"), (340, "light")])
def test_all_text_can_be_read(page, sentences, width, scheme):
    page.set_viewport_size({"width": width, "height": 650})
    page.emulate_media(color_scheme=scheme)
    search(page, sentences[0] + " xyzzy")
    page.locator("#moments .card").first.click()
    expect(page.locator("video")).to_be_in_viewport()
    expect(page.locator("#curve polygon")).not_to_have_attribute("points", "")
    page.get_by_label("End", exact=True).fill("soon")
    page.keyboard.press("Enter")
    expect(page.locator("#editor-message")).to_contain_text("“soon” is not a time")
    for part in ("video", "#save-clip", "#keep", "#editor-message"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.95)
    assert page.evaluate(HARD_TO_READ) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#ticks span").count() >= 2


def test_progress_shows_and_new_videos_are_found(page, app, library, sentences, runs):
    """The folder is looked through again whenever the window is returned to."""
    search(page, sentences[0])
    expect(page.locator("#moments .card").first).to_be_visible()
    for number in range(24):  # enough to take several of the page's polls
        write_clock(app.folder / f"videos/shelf/{number:02}.mp4", 50, fps=0.5, first=number)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#index-state")).to_have_text(re.compile(r"Indexing: .* of \d+ min"))
    expect(page.get_by_label("Indexing")).to_be_hidden()
    page.get_by_label("Filter by name").fill("F/23")
    expect(page.locator("#videos li")).to_have_text(["1:40shelf/23"])
    shutil.rmtree(app.folder / "videos/shelf")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#videos-message")).to_have_text("No video has that in its name.")


@in_both_browsers
def test_no_label_or_edit_is_lost_and_no_false_one_is_made(page, app, sentences, tmp_path):
    sheet = app.folder / "videos-labels.csv"
    sheet.write_text("video,start,end,sentence\nclock.mp4,1,2,first\n")
    search(page, sentences[0])
    page.locator("#moments .card").first.click()
    expect(page.get_by_label("What happens")).to_have_value(sentences[0])
    search(page, sentences[1])
    page.reload()
    expect(page.locator("#results-sentence")).to_have_text(sentences[1])
    expect(page.get_by_label("What happens")).to_have_value(sentences[0])
    page.locator("#keep").click()
    expect(page.locator("#label-list li")).to_have_count(2)
    page.go_back()
    expect(page.locator("#results-sentence")).to_have_text(sentences[0])

    page.locator("#label-list").get_by_text("first").click()
    expect(page.locator("#keep")).to_have_text("Keep changes")
    page.locator("#start").fill("0.5")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Tab")
    expect(page.locator("#end")).to_be_focused()
    page.locator("#upload-file").set_input_files(write_clock(tmp_path / "extra.mp4", 10))
    expect(page.locator("#uploads")).to_contain_text("Uploaded extra.mp4")
    page.locator("#keep").click()
    expect(page.locator("#editor-message")).to_contain_text("Changed")
    first, second = read_sentences(sheet)
    assert (first.spans, second.text) == (((0.6, 2),), sentences[0])

    page.get_by_role("button", name="Remove").first.dblclick(delay=100)
    expect(page.locator("#label-list del")).to_have_count(1)
    assert read_sentences(sheet) == [first]
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#label-list del")).to_have_count(0)
    assert read_sentences(sheet) == [first, second]
    sheet.unlink()


def test_the_list_is_asked_for_again_when_indexing_ends_with_the_same_totals(
    browser, start_app, runs, tmp_path
):
    """As it does after a video is renamed."""
    write_clock(tmp_path / "videos/a.mp4", 50)
    is_indexing = True

    def index(route):
        state = route.fetch().json()
        route.fulfill(json=state | {"indexing": is_indexing, "indexed": 1, "seconds": 5})

    def videos(route):
        listed = route.fetch().json()
        listed["videos"][0]["duration"] = None if is_indexing else 5
        route.fulfill(json=listed)

    with browser.new_page() as page, start_app(tmp_path, runs[0], "--videos=videos") as app:
        page.route(re.compile(r"/api/index\b"), index)
        page.route(re.compile(r"/api/videos\b"), videos)
        page.goto(app.address)
        expect(page.locator("#videos li")).to_have_text(["not indexeda"])
        is_indexing = False
        expect(page.locator("#videos li")).to_have_text(["0:05a"])
        page.unroute_all(behavior="wait")


@in_both_browsers
def test_the_page_follows_a_restart_and_changed_files(browser, start_app, runs, tmp_path):
    video = write_clock(tmp_path / "videos/old.avi", 250, fps=2, codec="mpeg4")
    with browser.new_page() as page:
        with start_app(tmp_path, runs[0], "--videos=videos") as first:
            page.goto(first.address)
            wait_for_video(page, "old")
            page.locator("#upload-file").set_input_files(write_clock(tmp_path / "same.mp4", 50))
            wait_for_video(page, "same")
            set_edges(page, "1", "2")
            open_video(page, "old")
        set_edges(page, "100.5", "101.4")
        expect(page.locator("#connection")).to_contain_text("does not answer")
        with start_app(tmp_path, runs[0], "--videos=videos", f"--port={first.address[17:]}"):
            expect(page.locator("#connection")).to_be_empty()
            play(page, page.locator("#play-moment"), 100.5, 101.4)
            expect_frame(page, 202)
            expect(page.locator(".error")).to_have_count(0)

            write_clock(video, 20, fps=2, codec="mpeg4")
            search(page, "the red circle grows")
            expect(page.locator("#end")).to_have_value("0:10")
            (tmp_path / "videos").rename(tmp_path / "away")
            search(page, "the red circle shrinks")
            expect(page.locator("#video-message")).to_contain_text("no video called old")
            (tmp_path / "away/old.avi").rename(tmp_path / "away/new.avi")
            (tmp_path / "away").rename(tmp_path / "videos")
            search(page, "the red circle grows")
            expect(page.locator("#videos li")).to_have_text(["0:10new"])

            # Another upload of the same name gets neither the first one's frames nor its edges.
            again = write_clock(tmp_path / "same.mp4", 30, first=100)
            page.locator("#upload-file").set_input_files(again)
            wait_for_video(page, "same")
            expect(page.locator("#end")).to_have_value("0:03")
            set_edges(page, "1", "2")
            play(page, page.locator("#play-moment"), 1, 2)
            expect_frame(page, 119)


def test_a_card_ends_where_its_video_does(page, tmp_path):
    page.locator("#upload-file").set_input_files(write_clock(tmp_path / "odd.mp4", 301, fps=25))
    wait_for_video(page, "odd")
    expect(page.locator("#videos [aria-current=true] .corner")).to_have_text("0:12")
    set_edges(page, "12", "12.04")
    page.locator("#more-like").click()
    page.locator("#moments .card", has_text="\N{EN DASH}0:12odd").first.click()
    expect(page.locator("#start")).not_to_have_value("0:12")
    expect(page.locator("#end")).to_have_value("0:12.04")
    stops_at(page, 12.04)
    expect_frame(page, 300 % 256)


def test_a_first_visit_with_no_run_and_no_labels(browser, start_app, tmp_path):
    """The backbone knows the names of colours, and each letter is a second of one colour."""
    (folder := tmp_path / "clip").mkdir()
    model = write_colour_backbone(folder, "clip")
    write_colours(tmp_path / "videos/one.mp4", "ggggrrrrggggbbbb")
    write_colours(tmp_path / "videos/two.mp4", "bbbbbbgggggg")
    (tmp_path / "videos/zero.mp4").write_text("not a video")
    with (
        start_app(tmp_path, model, "--videos=videos", stderr=subprocess.PIPE) as app,
        browser.new_page() as page,
    ):
        page.goto(app.address)
        cards, chips = page.locator("#moments li"), page.locator("#own-moments button")
        expect(page.locator("#index-state")).to_contain_text("2 of 3 videos indexed")
        expect(page.locator("#guide dt")).to_have_text(
            ["A word", "A sentence", "Text on screen", "Something said"]
        )
        page.locator("#guide button").first.click()
        expect(page.locator("#results-sentence")).to_have_text("beach")
        expect(page.locator("#guide")).to_be_hidden()
        search(page, "circle")
        expect(page.locator("#results-message")).to_have_text(
            re.compile(r"^Only weak matches.*The sound was not searched")
        )

        search(page, "red")
        expect(cards.first).to_have_text("0:04\N{EN DASH}0:08onestrongMore like this")
        expect(chips.first).to_have_text("strong 0:04\N{EN DASH}0:08")
        expect(page.locator("#legend .strength")).to_have_text(["weak", "fair", "strong", "label"])
        expect(page.locator("#results-message")).to_be_empty()

        set_edges(page, "13", "15.5")
        page.locator("#keep").click()
        expect(cards.first).to_have_text("0:13\N{EN DASH}0:15onelabelMore like this")
        expect(chips.first).to_have_text("label 0:13\N{EN DASH}0:15")
        cards.first.locator(".card").click()
        expect(page.locator("#keep")).to_have_text("Keep changes")
        expect(page.locator("#end")).to_have_value("0:15.5")

        # The label is of a blue part, and the other video has one too.
        blue = cards.filter(has_text="0:00\N{EN DASH}0:06twostrong")
        for place in (cards.first, page.locator("#label-list"), page.locator("#editor")):
            place.get_by_role("button", name="More like this").click()
            expect(blue).to_be_visible()
            assert "like=folder%2Fone&at=14.25" in page.url and "q=" not in page.url
            page.go_back()
            expect(cards.first).to_contain_text("label")
        page.go_forward()
        page.reload()
        expect(blue).to_be_visible()
        blue.get_by_role("button", name="More like this").click()
        search(page, "red")
        expect(page.locator("#results-title")).to_have_text("Moments of red that look like this")
        page.get_by_role("button", name="Drop the picture").click()
        cards.nth(1).get_by_role("button", name="More like this").click()
        page.get_by_role("button", name="Also match “red”").click()
        expect(cards.nth(1)).to_contain_text("0:04\N{EN DASH}0:08onestrong")
        assert "q=red" in page.url and "like=folder%2Fone" in page.url

        page.get_by_role("button", name="Remove").click()
        expect(cards.first).to_contain_text("strong")
        app.process.terminate()
        assert app.process.stderr.read().count("zero.mp4 cannot be read") == 1
        assert app.process.wait() == 0


def test_another_sites_page_gets_nothing(browser, app):
    """`localhost` is another site than 127.0.0.1, and its page here is not the app's."""
    with browser.new_page() as page:
        page.route("**/other", lambda route: route.fulfill(content_type="text/html", body="<p>"))
        page.goto(app.address.replace("127.0.0.1", "localhost") + "/other")
        loads = """(src) => new Promise((done) => Object.assign(new Image(),
          { src, onload: () => done(true), onerror: () => done(false) }))"""
        path = "/api/thumbnail?video=folder/a&at=1"
        assert page.evaluate(loads, path) and not page.evaluate(loads, app.address + path)


def test_with_no_folder_an_upload_is_searched_and_then_removed(
    browser, start_app, app, runs, sentences, library, tmp_path
):
    best = library.search([sentences[0]])[0][0]
    shutil.copytree(runs[0], tmp_path / "run", ignore=shutil.ignore_patterns("data"))
    with start_app(tmp_path, "run") as bare, browser.new_page() as page:
        page.goto(bare.address)
        expect(page.locator("#videos-message")).to_contain_text("There are no videos yet")
        search(page, sentences[0])
        expect(page.locator("#results-message")).to_have_text("Nothing found.")
        page.locator("#upload-file").set_input_files(best.path)
        expect(page.locator("#moments .card").first).to_contain_text(span(best))
        expect(page.locator("#own-moments button").first).to_be_visible()
        expect(page.locator("#changes")).to_be_hidden()
        assert [*(tmp_path / "temporary").rglob("*.mp4")]
    assert not [*(tmp_path / "temporary").rglob("*.mp4")]
