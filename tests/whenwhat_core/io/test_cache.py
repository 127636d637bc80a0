import os
import re
import subprocess
import sys
import zlib

import pytest

from whenwhat_core.io.cache import COMPILED, Lease
from whenwhat_core.io.compiled_programs import checked_compilation_folder

NAME = "0123456789abcdef01234567"
OURS = {
    f"extracted/1-{NAME}/a.npy": 3_000_000,
    "extracted/videos.sqlite": 500_000,
    f"features/1-{NAME}/rows.f16": 60_000,
    f"tfds/{NAME}/whenwhat_grounding/1.0.0/records": 4000,
    f"compiled/jit_step-{'a' * 64}-cache": 700,
    f"digests/{NAME}.json": 90,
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
        "extracted features": "3.5 MB",
        "sentence embeddings": "0 Bytes",
        "prepared stores": "60.0 kB",
        "TFDS records": "4.0 kB",
        "compiled programs": "700 Bytes",
        "digests of weights": "90 Bytes",
        "search indexes": "0 Bytes",
        "total": "3.6 MB",
    }
    assert cli.out.startswith(str(cache)) and all((cache / name).exists() for name in OURS)


def test_clearing_removes_only_what_whenwhat_wrote(cache, cli):
    fill(cache)
    (cache / f"features/2-{NAME}").symlink_to(cache / "features/1-old")
    assert sizes(cli("cache", "--clear"))["total"] == "0 Bytes" and "Removed 3.6 MB" in cli.err
    assert not any((cache / name).exists() for name in OURS)
    assert all((cache / name).exists() for name in THEIRS)


def test_clearing_keeps_what_a_running_command_uses(cache, cli):
    fill(cache)
    lease = Lease(cache / f"features/1-{NAME}")
    assert sizes(cli("cache", "--clear"))["total"] == "60.0 kB" and "Kept" in cli.err
    lease.release()
    assert sizes(cli("cache", "--clear"))["total"] == "0 Bytes" and "Kept" not in cli.err


def test_programs_are_checked_once_and_only_broken_ones_go(monkeypatch):
    COMPILED.folder.mkdir(parents=True)
    whole = zlib.compress(os.urandom(1000))
    files = [COMPILED.folder / f"jit_f-{digit * 64}-cache" for digit in "012"]
    for file, content in zip(files, (whole, whole[:-1], b""), strict=True):
        file.write_bytes(content)
        os.utime(file, (1000, 1000))
    assert checked_compilation_folder() == COMPILED.folder
    assert [file.exists() for file in files] == [True, False, False]
    monkeypatch.setattr(zlib, "decompress", lambda _: pytest.fail("it was read again"))
    files[1].write_bytes(b"")
    with pytest.raises(pytest.fail.Exception):
        checked_compilation_folder()
    files[1].unlink()
    checked_compilation_folder()


PROGRAM = """
import resource, warnings, jax
from whenwhat_core.io.compiled_programs import checked_compilation_folder

jax.config.update("jax_compilation_cache_dir", str(folder := checked_compilation_folder()))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
for room in (200, limits[0], limits[0]):  # each round stands for a command
    checked_compilation_folder()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jax.jit(jax.lax.sin)(1.0)
    jax.clear_caches()
    (file,) = folder.glob("*-cache")
    print(len(caught), file.stat().st_size > 200)
"""


def test_a_program_that_a_full_disk_cut_short_is_compiled_again_without_a_warning():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["1 False", "0 True", "0 True"], result.stderr
