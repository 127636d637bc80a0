import re

import pytest

from whenwhat_core.io.cache import STORES, Lease, record_use

NAME = "0123456789abcdef01234567"
OURS = {
    f"extracted/1-{NAME}/a.npy": 3_000_000,
    f"features/1-{NAME}/rows.f16": 60_000,
    f"tfds/{NAME}/whenwhat_grounding/1.0.0/records": 4000,
    f"compiled/jit_step-{'a' * 64}-cache": 700,
}
THEIRS = ["notes.txt", "features/a.npy", "features/1-old/a.npy", "extracted/a.jpg", "tfds/mnist/a"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHENWHAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill(cache):
    for name, size in (OURS | dict.fromkeys(THEIRS, 1000)).items():
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(bytes(size))


def sizes(output):
    return dict(re.split(" {2,}", line.strip()) for line in output.splitlines()[1:])


def test_the_command_shows_each_kind_with_its_size(cache, cli):
    assert sizes(cli("cache", "--clear"))["total"] == "0 Bytes" and not cache.exists()
    fill(cache)
    assert sizes(cli("cache")) == {
        "extracted features": "3.0 MB",
        "videos' own subtitles": "0 Bytes",
        "transcripts": "0 Bytes",
        "sentence embeddings": "0 Bytes",
        "prepared stores": "60.0 kB",
        "TFDS records": "4.0 kB",
        "compiled programs": "700 Bytes",
        "search indexes": "0 Bytes",
        "total": "3.1 MB",
    }
    assert cli.out.startswith(str(cache)) and all((cache / name).exists() for name in OURS)


def test_clearing_removes_only_what_whenwhat_wrote(cache, cli):
    fill(cache)
    (cache / f"features/2-{NAME}").symlink_to(cache / "features/1-old")
    assert sizes(cli("cache", "--clear"))["total"] == "0 Bytes" and "Removed 3.1 MB" in cli.err
    assert not any((cache / name).exists() for name in OURS)
    assert all((cache / name).exists() for name in THEIRS)


def test_clearing_keeps_what_a_running_command_uses(cache, cli):
    fill(cache)
    lease = Lease(cache / f"features/1-{NAME}")
    assert sizes(cli("cache", "--clear"))["total"] == "60.0 kB" and "Kept" in cli.err
    lease.release()
    assert sizes(cli("cache", "--clear"))["total"] == "0 Bytes" and "Kept" not in cli.err


def test_what_the_catalogue_does_not_know_is_not_evicted(cache, monkeypatch):
    fill(cache)
    monkeypatch.setenv("WHENWHAT_CACHE_GB", "1e-9")
    (known := STORES.folder / f"2-{NAME}").mkdir()
    (known / "rows.f16").write_bytes(bytes(10))
    record_use([known])
    assert not known.exists()
    assert all((cache / name).exists() for name in [*OURS, *THEIRS] if "compiled" not in name)
