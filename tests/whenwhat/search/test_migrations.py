"""What commit f08283c extracted and indexed is used with nothing extracted again.

format_2.tar.xz has generated videos, a backbone that knows colours, and what that commit made of
them: the index of `videos`, whose cached features were then cleared; the cached features of
`others`; and the folder `features`. FOLDER stands for the place where they lay.
"""

import contextlib
import hashlib
import os
import sqlite3
import tarfile
from pathlib import Path

import msgspec
import pytest

import whenwhat
from input_pipeline.features import extraction
from whenwhat_core.io import hashes


def digest(*values):
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:24]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    for file in [*tmp_path.rglob("recipe.json"), *tmp_path.rglob("*.jsonl")]:
        file.write_text(file.read_text().replace("FOLDER", str(tmp_path)))
    name = digest([os.fsencode(tmp_path / "videos")], digest(([f"{tmp_path}/clip:fast"], 1.0)))
    (tmp_path / "cache/indexes/videos").rename(tmp_path / "cache/indexes" / name)
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(extraction, "extract_each", None)
    return tmp_path


def first(folder, name, sentence):
    library = whenwhat.Library(folder / name, folder / "clip")
    assert library.update() == []
    result = library.search([sentence])[0][0]
    return result.video, result.start, result.end


def test_an_index_is_searched_as_it_is(folder):
    for _ in range(2):
        assert first(folder, "videos", "red") == ("a", 4, 8)
        assert first(folder, "videos", "blue") == ("sub/b", 0, 4)


def test_cached_features_are_used_and_known_videos_are_not_read_again(folder, monkeypatch):
    status = (video := folder / "others/c.mp4").stat()
    version = f"{status.st_size} {status.st_mtime_ns}"
    with contextlib.closing(sqlite3.connect(folder / "cache/extracted/videos.sqlite")) as old, old:
        old.execute(
            "UPDATE files SET (path, inode, version, changed) = (?, ?, ?, ?) WHERE path = ?",
            (bytes(video), status.st_ino, version, status.st_ctime_ns, b"FOLDER/others/c.mp4"),
        )
    read, sha256 = [], hashes.sha256
    monkeypatch.setattr(hashes, "sha256", lambda file: read.append(file) or sha256(file))
    assert first(folder, "others", "red") == ("c", 0, 4) and video not in read


def test_a_folder_of_features_is_searched_and_resumed(folder, cli):
    assert first(folder, "features", "red") == ("a", 4, 8)
    (folder / "videos/a.mp4").rename(folder / "videos/renamed.mp4")
    cli("extract", folder / "videos", "--backbone", folder / "clip", "--out", folder / "features")
    assert first(folder, "features", "red") == ("renamed", 4, 8)
