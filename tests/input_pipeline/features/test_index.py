"""The search index on disk, with rows that are their own keys."""

import os
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest

from input_pipeline.features import index as index_module
from input_pipeline.features.collection import Item, Prepared
from input_pipeline.features.index import Index
from whenwhat_core.errors import InputError


def rows_of(version):
    return np.random.default_rng(int(version)).normal(size=(5 + int(version) % 7, 8)).astype("f2")


class Videos:
    """A version is a number, which decides the rows. Version 13 cannot be read."""

    def __init__(self, **versions):
        self.items = [Item(name, name.encode(), str(v)) for name, v in versions.items()]
        self.errors, self.asked, self.after_each = [], [], lambda: None

    def read(self, items, report=None):
        for item in items:
            self.asked.append(item.name)
            broken = item.version == "13"
            yield item, InputError("broken") if broken else Prepared(rows_of(item.version), 1, None)
            self.after_each()


def update(folder, videos, model="m", thorough=False):
    def keys(video):
        return video.rows.astype("f4")

    return Index(folder, model).update(videos, keys, print, thorough=thorough)


def names_held(snapshot):
    """Also checks each video's rows and keys."""
    products = snapshot.products(np.arange(8.0)) * 7 / 127 if snapshot.items else None
    for item, stored in zip(snapshot.items, snapshot.stored, strict=True):
        part, rows = slice(stored.start, stored.start + stored.rows), rows_of(item.version)
        np.testing.assert_array_equal(snapshot.rows[part], rows)
        np.testing.assert_allclose(products[part] * stored.scale, rows @ np.arange(8.0), atol=0.5)
    return [item.name for item in snapshot.items]


def test_it_follows_any_changes_reads_only_what_is_new_and_stays_small(tmp_path):
    rng, reader, held = np.random.default_rng(0), Index(tmp_path, "m"), set()
    for _ in range(40):
        versions = {name: rng.integers(12) for name in "abcdef" if rng.random() < 0.7}
        before, videos = reader.snapshot(), Videos(**versions)
        assert update(tmp_path, videos) == []
        assert sorted(versions[name] for name in videos.asked) == sorted(
            {*versions.values()} - held
        )
        assert names_held(reader.snapshot()) == [*versions]
        names_held(before)  # a search that had begun is not disturbed
        held = {*versions.values()}
        assert sum(path.stat().st_size for path in tmp_path.glob("*.rows")) <= 2 * 6 * 11 * 16 * 2


def test_a_broken_video_is_named_every_time_but_read_again_only_if_asked(tmp_path, caplog):
    for thorough, asked in ((False, ["a", "b"]), (False, []), (True, ["a"])):
        videos = Videos(a=13, b=1)
        assert [*map(str, update(tmp_path, videos, thorough=thorough))] == ["broken"]
        assert videos.asked == asked and names_held(Index(tmp_path, "m").snapshot()) == ["b"]
    assert "Not searched: broken" in caplog.text


def test_it_can_be_read_while_it_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(index_module, "_COMMIT_SECONDS", -1)
    videos, reader, seen = Videos(a=1, b=2, c=3), Index(tmp_path, "m"), []
    videos.after_each = lambda: seen.append("".join(names_held(reader.snapshot())))
    update(tmp_path, videos)
    assert seen == ["a", "ab", "abc"]


def test_a_second_writer_leaves_it_to_the_first(tmp_path, caplog):
    with filelock.FileLock(tmp_path / "lock"):
        assert update(tmp_path, videos := Videos(a=1)) == [] and not videos.asked
    assert "Another process is indexing" in caplog.text


@pytest.mark.parametrize("damaged", ["catalogue.msgpack", "0.rows", "0.keys", None])
def test_a_damaged_index_or_another_models_is_made_again(tmp_path, damaged):
    update(tmp_path, Videos(a=1, b=2), model="m" if damaged else "other")
    if damaged:
        os.truncate(tmp_path / damaged, 20)
    assert names_held(Index(tmp_path, "m").snapshot()) == []
    update(tmp_path, Videos(a=1, b=2))
    assert names_held(Index(tmp_path, "m").snapshot()) == ["a", "b"]
    assert len([*tmp_path.glob("*.rows")]) == 1


CHURN = """
import os, pathlib, sys
from tests.input_pipeline.features.test_index import Videos, index_module, update
index_module._COMMIT_SECONDS = -1
while sys.stdin.readline():
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        for n in range(100, 10**9, 3):
            update(pathlib.Path(sys.argv[1]), Videos(a=n, b=n + 1, c=n + 2, d=1))
    os.waitpid(child, 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_it_survives_a_kill_at_any_moment(tmp_path, caplog):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHURN, tmp_path], **pipes) as writers:
        for delay in np.random.default_rng(0).uniform(0, 0.05, 25):
            print(file=writers.stdin, flush=True)
            child = int(writers.stdout.readline())
            time.sleep(delay)
            names_held(Index(tmp_path, "m").snapshot())
            os.kill(child, signal.SIGKILL)
            update(tmp_path, Videos(d=1, e=2), thorough=True)
            assert names_held(Index(tmp_path, "m").snapshot()) == ["d", "e"]
    assert "damaged" not in caplog.text
