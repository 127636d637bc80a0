"""The app in headless Chromium, on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.parse

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import whenwhat
from tests.support.small_runs import command
from tests.whenwhat.test_captioning import SMALL
from whenwhat.cli import main

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    assert main(command(folder / "when")) == 0
    config = whenwhat.load_config("demo_gebc")
    config.update_from_flattened_dict(SMALL)
    whenwhat.train(config, folder / "what")
    return folder / "when", folder / "what"


@pytest.fixture
def server(runs):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [sys.executable, "-u", "-m", "whenwhat", "app", *runs, f"--port={port}"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("127.0.0.1" in line for line in process.stdout)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_a_click_moves_the_player_and_a_moment_gets_its_captions(runs, server, tmp_path):
    process, address = server
    listening = [
        c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    video, sentence = runs[0] / "data/videos/test-0.mp4", "the purple cross moves left"
    grounder, captioner = whenwhat.Grounder.load(runs[0]), whenwhat.Captioner.load(runs[1])
    start = round(grounder.ground(grounder.encode(video), sentence)[1].start, 1)
    caption = captioner.caption(captioner.encode(video), start).in_words()

    outside = []

    def only_loopback(route):
        if urllib.parse.urlsplit(route.request.url).hostname == "127.0.0.1":
            return route.continue_()
        outside.append(route.request.url)
        return route.abort()

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 1100})
        page.route("**/*", only_loopback)
        page.goto(address)
        box = page.get_by_label("When does this happen?")
        box.fill("<>")
        box.press("Enter")
        expect(page.get_by_text("The sentence '<>' has no words.")).to_be_visible()
        box.fill(sentence)
        box.press("Enter")
        page.locator("#spans label").nth(1).click(timeout=60_000)
        page.wait_for_function(
            f"Math.abs(document.querySelector('#player video').currentTime - {start}) < 0.01"
        )
        page.get_by_role("button", name=re.compile("What changed")).click()
        for label, text in zip(("Subject", "Before", "After"), caption, strict=True):
            expect(page.get_by_label(label, exact=True)).to_have_value(text)
        page.screenshot(path=os.environ.get("WHENWHAT_SCREENSHOT", tmp_path / "app.png"))
    assert outside == []
