"""The app as a real process on loopback, with small runs and a library of generated videos."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import whenwhat
from input_pipeline.demo import world
from input_pipeline.video.clips import write_video
from tests.support.clock_videos import write_clock
from tests.support.small_runs import command
from tests.whenwhat.test_captioning import SMALL
from whenwhat.cli import main

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SHAPES = ["a", "b <img src=x>", "trips/c"]


@pytest.fixture(scope="session")
def runs():
    """For grounding and for captioning, trained once for all workers."""
    folder = Path(os.environ["WHENWHAT_CACHE"])
    with filelock.FileLock(folder / "runs.lock"):
        if not (folder / "what/metrics.json").exists():
            assert main(command(folder / "when")) == 0
            config = whenwhat.load_config("demo_gebc")
            config.update_from_flattened_dict(SMALL)
            whenwhat.train(config, folder / "what")
    return folder / "when", folder / "what"


@contextlib.contextmanager
def serving(folder, *arguments, stderr=None):
    """Runs the app in that folder, which also gets its temporary files."""
    (folder / "temporary").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "whenwhat", "app", "--port=0", *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(folder / "temporary"), "JAX_NUM_CPU_DEVICES": "1"}
    environment["XDG_DATA_HOME"] = str(folder / "data")
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            address = re.search(r"http://[\d.]+:\d+", process.stdout.readline())[0]
            yield SimpleNamespace(process=process, address=address, folder=folder)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def start_app():
    return serving


@pytest.fixture(scope="module")
def app(runs, tmp_path_factory):
    videos = (folder := tmp_path_factory.mktemp("app")) / "videos"
    for index, name in enumerate(SHAPES):
        events = world.invent_events(np.random.default_rng([2, index]))
        write_video(videos / f"{name}.mp4", world.render(events, fps=10, pixels=96), 10)
    write_clock(videos / "clock.mp4", sound=(0, 120))
    write_clock(videos / "old.avi", 250, fps=2, codec="mpeg4", sound=(0, 250))
    (videos / "zero.mp4").write_text("not a video")
    with serving(folder, *runs, "--videos=videos", "--max-upload=1") as app:
        deadline = time.monotonic() + 200
        while json.load(urllib.request.urlopen(f"{app.address}/api/index"))["indexing"]:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield app


@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright, request):
    """Chromium, unless a test asks for a stock Firefox, which is driven by WebDriver BiDi."""
    if getattr(request, "param", "") == "firefox":
        path = shutil.which("firefox-esr") or shutil.which("firefox")
        browser = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=path,
            firefox_user_prefs={"media.autoplay.default": 0},
        )
    else:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    with browser:
        yield browser


@pytest.fixture
def page(browser, app):
    """The app's page. No script may fail, and nothing may be asked of another host."""
    page, faults = browser.new_page(viewport={"width": 1366, "height": 650}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
    page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
    page.goto(app.address)
    expect(page.locator("#video-parts:not([inert]) #filmstrip img")).to_have_count(8)
    yield page
    page.close()
    assert faults == []
