"""How time, memory and the cache grow: whole commands, at a usual size and at ten times it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, flags, timed
from whenwhat_core.io.files import write_json_lines

WIDTH = 43
CHANGES = 4

# A process's peak memory starts at its parent's, so a small process starts the command.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def growth(folder: Path) -> Iterator[Row]:
    for measure, size in (
        (many_true_spans, 10_000),
        (boundaries_of_one_video, 5_000),
        (changed_features, 20),
        (long_video, 7_200),
    ):
        for each in (size, 10 * size):
            own = folder / "growth" / f"{measure.__name__}_{each}"
            own.mkdir(parents=True)
            yield from measure(own, each)


def many_true_spans(folder: Path, sentences: int) -> Iterator[Row]:
    """`score`, where every sentence has one true span, and where one of them has 100."""
    truth, predictions = folder / "truth.jsonl", folder / "predictions.jsonl"
    windows = np.sort(np.random.default_rng(0).uniform(0, 200, (sentences, 10, 3))).round(3)
    write_json_lines(
        predictions,
        ({"qid": qid, "pred_relevant_windows": own} for qid, own in enumerate(windows.tolist())),
    )
    for most in (1, 100):
        spans = [[[2 * n, 2 * n + 1] for n in range(most)]] + [[[20, 90]]] * (sentences - 1)
        write_json_lines(
            truth,
            (
                {"vid": f"v{qid // 10}", "query": "a dog sits down", "relevant_windows": own}
                for qid, own in enumerate(spans)
            ),
        )
        name = f"score_{sentences}_most_{most}"
        yield measured(name, sentences, folder, "score", truth, predictions)


def boundaries_of_one_video(folder: Path, boundaries: int) -> Iterator[Row]:
    """`score` on a caption sheet whose boundaries all lie in one video."""
    sheet, predictions = folder / "boundaries.csv", folder / "predictions.jsonl"
    lines = [f"film,{index + 0.5},a dog,sits,runs\n" for index in range(boundaries)]
    sheet.write_text("video,time,subject,before,after\n" + "".join(lines))
    captions = {"subject": "a dog", "status_before": "sits", "status_after": "walks"}
    write_json_lines(
        predictions, ({"boundary_id": f"film_{index}", **captions} for index in range(boundaries))
    )
    yield measured(f"boundaries_{boundaries}", boundaries, folder, "score", sheet, predictions)


def changed_features(folder: Path, videos: int) -> Iterator[Row]:
    """`check`, after each of several changes to a set of videos. The cache must stay level.

    Each time, one video gets new features, and another is swapped for one of a new name.
    """
    sizes = []
    for change in range(CHANGES + 1):
        names = [*range(videos - 1), videos + change]
        settings = _data(folder, dict.fromkeys(names, 600), sentences=1)
        _write_features(folder, 0, 600, seed=change)
        result = measured(f"changed_features_{videos}", videos, folder, "check", *settings)
        files = (path for path in (folder / "cache").rglob("*") if path.is_file())
        sizes.append(sum(path.stat().st_size for path in files))
    yield result | {"first_cache_bytes": sizes[0], "last_cache_bytes": sizes[-1]}


def long_video(folder: Path, rows: int) -> Iterator[Row]:
    """`train` for one step on a single long video, with val on the same one."""
    settings = _data(folder, {0: rows}, sentences=64)
    settings += flags("data", {"val": folder / "train.csv"}) + flags("train", {"max_steps": 1})
    yield measured(f"long_video_{rows}", rows, folder, "train", *settings)


def _data(folder: Path, rows: dict[int, int], sentences: int) -> list[str]:
    """Writes videos of so many rows, each with that many sentences. Returns a command's flags."""
    (folder / "features").mkdir(exist_ok=True)
    lines, step = ["video,start,end,sentence\n"], 0.5
    for video, count in rows.items():
        if not (folder / "features" / f"v{video}.npy").exists():
            _write_features(folder, video, count, seed=video)
        for index, start in enumerate(np.linspace(0, count * step - 20, sentences)):
            lines.append(f"v{video},{start:.1f},{start + 20:.1f},a dog does trick {index}\n")
    (folder / "train.csv").write_text("".join(lines))
    data = {"train": folder / "train.csv", "features": folder / "features", "step": step}
    return ["--config=custom", f"--workdir={folder / 'run'}", *flags("data", data)]


def _write_features(folder: Path, video: int, rows: int, *, seed: int) -> None:
    features = np.random.default_rng(seed).standard_normal((rows, WIDTH), np.float32)
    np.save(folder / "features" / f"v{video}.npy", features)


def measured(name: str, items: int, folder: Path, *arguments: object) -> Row:
    """The seconds and the peak memory of one command, with a cache of its own in `folder`."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE, sys.executable, "-m", "whenwhat", *map(str, arguments)],
        env=environment | {"WHENWHAT_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(result.stderr)
    seconds, peak = map(float, result.stdout.split())
    peak_bytes = peak if sys.platform == "darwin" else 1024 * peak
    return timed(name, seconds, items, peak_bytes=peak_bytes)
