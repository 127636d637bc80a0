"""The search index on disk, with rows that are their own keys."""

import os
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest

from input_pipeline.features.collection import Item, VideoRows
from whenwhat.search import index as index_module
from whenwhat.search.index import Index
from whenwhat_core.errors import InputError, PassingError

NAME = "a" * 24


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path))
    return tmp_path / "indexes" / NAME


def rows_of(version):
    return np.random.default_rng(int(version)).normal(size=(5 + int(version) % 7, 8)).astype("f2")


class Videos:
    """A version is a number, which decides the rows. 13 is broken, and 14 is unplugged."""

    def __init__(self, **versions):
        self.items = [Item(name, name.encode(), str(v)) for name, v in versions.items()]
        self.asked, self.after_each = [], lambda: None

    def read(self, items, report=None):
        for item in items:
            self.asked.append(item.name)
            error = {"13": InputError("broken"), "14": PassingError("away")}.get(item.version)
            yield item, error or VideoRows(rows_of(item.version), 1, None)
            self.after_each()


def update(videos, model="m", thorough=False):
    def keys(video):
        return video.rows.astype("f4")

    return Index(NAME, model).update(videos, keys, print, thorough=thorough)


def names_held(snapshot):
    """Also checks each video's rows and keys."""
    products = snapshot.products(np.arange(8.0)) * 7 / 127 if snapshot.items else None
    for item, stored in zip(snapshot.items, snapshot.segments, strict=True):
        part, rows = slice(stored.start, stored.start + stored.rows), rows_of(item.version)
        np.testing.assert_array_equal(snapshot.rows[part], rows)
        np.testing.assert_allclose(products[part] * stored.scale, rows @ np.arange(8.0), atol=0.5)
    return [item.name for item in snapshot.items]


@pytest.mark.parametrize("evicting", [False, True])
def test_it_follows_any_changes_and_keeps_absent_videos_until_the_cache_evicts(
    folder, monkeypatch, evicting
):
    if evicting:
        monkeypatch.setattr(index_module, "evicted_until", time.time)
    rng, reader, seen, last = np.random.default_rng(0), Index(NAME, "m"), set(), set()
    for _ in range(30):
        versions = {name: rng.integers(15, 60) for name in "abcdef" if rng.random() < 0.7}
        before, videos = reader.snapshot(), Videos(**versions)
        assert update(videos) == []
        asked, now = sorted(versions[name] for name in videos.asked), {*versions.values()}
        assert not last & {*asked} and (evicting or asked == sorted(now - seen))
        assert names_held(reader.snapshot()) == [*versions]
        names_held(before)  # a search that had begun is not disturbed
        seen, last = seen | now, now
        size = sum(path.stat().st_size for path in folder.glob("*.rows"))
        assert size <= 16 * 11 * (3 * 6 if evicting else len(seen))


def test_a_passing_error_is_not_remembered():
    for _ in range(2):
        assert [*map(str, update(videos := Videos(a=14)))] == ["away"] and videos.asked == ["a"]


def test_a_broken_video_is_named_every_time_but_read_again_only_if_asked(caplog):
    for thorough, asked in ((False, ["a", "b"]), (False, []), (True, ["a"])):
        videos = Videos(a=13, b=1)
        assert [*map(str, update(videos, thorough=thorough))] == ["broken"]
        assert videos.asked == asked and names_held(Index(NAME, "m").snapshot()) == ["b"]
    assert "Not searched: broken" in caplog.text


def test_it_can_be_read_while_it_grows(monkeypatch):
    monkeypatch.setattr(index_module, "_COMMIT_SECONDS", -1)
    videos, reader, seen = Videos(a=1, b=2, c=3), Index(NAME, "m"), []
    videos.after_each = lambda: seen.append("".join(names_held(reader.snapshot())))
    update(videos)
    assert seen == ["a", "ab", "abc"]


def test_a_second_writer_leaves_it_to_the_first(folder, caplog):
    folder.mkdir(parents=True)
    with filelock.FileLock(folder / "lock"):
        assert update(videos := Videos(a=1)) == [] and not videos.asked
    assert "Another process is indexing" in caplog.text


@pytest.mark.parametrize("file", ["rows", "keys"])
@pytest.mark.parametrize(
    ("damage", "asked"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 1), "b"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "ab"),
        (lambda path: path.unlink(), "ab"),
    ],
)
def test_the_damaged_part_of_an_index_is_made_again(folder, file, damage, asked):
    update(Videos(a=1, b=2))
    damage(next(folder.glob(f"*.{file}")))
    update(videos := Videos(a=1, b=2))
    assert names_held(Index(NAME, "m").snapshot()) == ["a", "b"] and videos.asked == [*asked]


def test_another_models_index_is_replaced(folder):
    update(Videos(a=1, b=2), model="other")
    assert names_held(Index(NAME, "m").snapshot()) == []
    update(Videos(a=1, b=2))
    assert names_held(Index(NAME, "m").snapshot()) == ["a", "b"]
    assert len([*folder.glob("*.rows")]) == 1


CHURN = """
import os, sys, time
from tests.whenwhat.search.test_index import Videos, index_module, update
index_module._COMMIT_SECONDS, index_module.evicted_until = -1, time.time
while sys.stdin.readline():
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        for n in range(100, 10**9, 3):
            update(Videos(a=n, b=n + 1, c=n + 2, d=1))
    os.waitpid(child, 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_it_survives_a_kill_at_any_moment(caplog):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHURN], **pipes) as writers:
        for delay in np.random.default_rng(0).uniform(0, 0.05, 25):
            print(file=writers.stdin, flush=True)
            child = int(writers.stdout.readline())
            time.sleep(delay)
            names_held(Index(NAME, "m").snapshot())
            os.kill(child, signal.SIGKILL)
            update(Videos(d=1, e=2), thorough=True)
            assert names_held(Index(NAME, "m").snapshot()) == ["d", "e"]
    assert "damaged" not in caplog.text
