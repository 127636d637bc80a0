import hashlib
import os
import subprocess
import sys

import pytest

from whenwhat_core.io import hashes


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hashes, "SETTLING_SECONDS", 0)


def test_a_file_is_read_again_only_when_it_changes_and_not_when_it_moves(write, monkeypatch):
    file, expected = write("a", b"one"), hashlib.sha256(b"one").hexdigest()
    assert hashes.content_hash(file) == expected
    with monkeypatch.context() as patch:
        patch.setattr(hashes, "sha256", None)
        assert hashes.content_hash(file) == expected
        file = file.rename(file.with_name("b"))
        assert hashes.content_hash(file) == expected
    before = file.stat()
    file.write_bytes(b"two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashes.content_hash(file) == hashlib.sha256(b"two").hexdigest()


def test_a_cache_that_cannot_be_written_costs_only_time(write, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(write("file", "") / "cache"))
    assert hashes.content_hash(write("a", b"one")) == hashlib.sha256(b"one").hexdigest()


def test_processes_that_start_together_share_one_catalogue(tmp_path, write, monkeypatch):
    files = [write(str(number), str(number)) for number in range(60)]
    program = "import sys, pathlib; from whenwhat_core.io import hashes as h\n"
    program += "h.SETTLING_SECONDS = 0\nfor f in sys.argv[1:]: h.content_hash(pathlib.Path(f))"
    processes = [subprocess.Popen([sys.executable, "-c", program, *files[n::4]]) for n in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    monkeypatch.setattr(hashes, "sha256", None)
    assert len({*hashes.content_hashes(files).values()}) == 60
