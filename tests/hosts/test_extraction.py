"""`extract` by real processes on loopback."""

import tempfile

import numpy as np

from tests.support.colour_videos import add_video
from tests.support.small_runs import finish, hosts, lines, start, wait_until

# Makes a host hang once it has written one video.
SETUP = """
import itertools, time
from input_pipeline.features import feature_folder
put, count = feature_folder._Update._put, itertools.count()
feature_folder._Update._put = lambda *arguments: time.sleep(999 * next(count)) or put(*arguments)
"""


def features(folder):
    return {path.relative_to(folder): np.load(path) for path in folder.rglob("*.npy")}


def test_two_hosts_of_which_one_is_killed_end_with_one_hosts_features(tmp_path, monkeypatch):
    videos, one, two = (tmp_path / name for name in ("videos", "one", "two"))
    for n in range(8):
        add_video(videos / f"{n % 2}/{n}.mp4", n, seconds=4 + 4 * n)

    def extract(out):
        """With a cache that has nothing, so that only the folder can resume."""
        monkeypatch.setenv("WHENWHAT_CACHE", tempfile.mkdtemp(dir=tmp_path))
        return ["extract", videos, "--backbone=demo", f"--out={out}"]

    finish(start(extract(one)))
    leader, other = hosts(extract(two), each=({}, {"setup": SETUP}))
    wait_until(lambda: len([*two.glob("[01]/*.npy")]) == 5, other)
    other.kill()
    finish(other, -9)
    assert "Extracting 4 of" in finish(leader, None)[1] and leader.returncode

    for name in ("x", "y"):  # one for each host
        (videos / f"{name}.mp4").write_bytes(f"no video {name}".encode())
    (videos / "0/0.mp4").rename(videos / "0/renamed.mp4")
    (one / "0/0.npy").rename(one / "0/renamed.npy")
    kept = {path: path.stat().st_mtime_ns for path in two.glob("[01]/[1-7].npy")}
    leader, other = hosts(extract(two))
    log = finish(leader, 1)[1]
    finish(other, None)
    assert "x.mp4" in log and "y.mp4" in log and "features of 8 of 10 videos" in log
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    np.testing.assert_equal(features(two), features(one))
    assert sum(len(lines(path)) for path in two.rglob("*.jsonl")) == 8

    log = finish(start(extract(two)), 1)[1]
    assert "Extracting 2 of 10" in log and not [*two.glob(".whenwhat/partial*")]
