"""Indexing and searching with the real SigLIP, which is downloaded. The videos are generated."""

import functools
import math
import os
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import jax
import numpy as np

import whenwhat
from benchmarks.search import ABSENT
from benchmarks.timing import Row, command, fastest, timed
from input_pipeline.features.collection import DEFAULT_BACKBONE, Item, VideoRows
from input_pipeline.features.extraction import FrameExtractor
from input_pipeline.features.recipe import unit_rows
from input_pipeline.video.clips import write_video
from input_pipeline.video.decoding import frames_of_rows
from whenwhat.search.index import Index
from whenwhat.search.ranking import Ranker, Request, keys_of
from whenwhat_core.io.cache import remove_if_unused
from whenwhat_core.io.files import digest
from whenwhat_core.io.hashes import SETTLING_SECONDS

SENTENCES = ABSENT.read_text().splitlines()[:20]


class _Hours:
    """Hour-long videos of 8-row scenes. One scene in 200 shows a sentence, more or less clearly."""

    def __init__(self, count: int, embeddings: np.ndarray) -> None:
        self.items = [Item(str(n), b"", str(n)) for n in range(count)]
        self._embeddings = unit_rows(embeddings)

    def read(
        self, items: Sequence[Item], report: object = None
    ) -> Iterator[tuple[Item, VideoRows]]:
        rng, width = np.random.default_rng(0), self._embeddings.shape[1]
        noise = rng.standard_normal((3600, width), np.float32) * (0.3 / width**0.5)
        for item in items:
            scenes = rng.standard_normal((450, width), np.float32) / width**0.5
            scenes -= 0.5 * scenes @ np.linalg.pinv(self._embeddings) @ self._embeddings
            clarity = rng.uniform(0.05, 0.16, (450, 1)) * (rng.random((450, 1)) < 0.005)
            scenes += clarity * self._embeddings[rng.integers(len(self._embeddings), size=450)]
            rows = (scenes.repeat(8, 0) + noise).astype(np.float16)
            yield item, VideoRows(rows, 3600.0, None)

    def duration(self, item: Item) -> None:
        return None


def _private_megabytes() -> float:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(x.split()[1]) / 1e3 for x in lines if x.startswith("RssAnon")), math.nan)


def sentences(folder: Path, hours: Sequence[int] = (100, 1000)) -> Iterator[Row]:
    """A sentence over a loaded index, beside encoding it. It takes 8 GB of disk."""
    grounder = whenwhat.Grounder.load(DEFAULT_BACKBONE)
    embeddings = np.array([query.vector for query in grounder.queries(SENTENCES)])
    index = Index(digest("benchmark"), "generated")
    for spaces, count in enumerate(hours):
        videos, keys = _Hours(count, embeddings), functools.partial(keys_of, grounder)
        index.update(videos, keys, lambda _: None, thorough=True)
        ranker, encoding, searching, found = Ranker(grounder, index.snapshot()), [], [], []
        for sentence in SENTENCES:
            began = time.perf_counter()
            (query,) = grounder.queries([sentence + " " * spaces])  # or it would be remembered
            encoding.append(time.perf_counter() - began)
            found.append(ranker.search(Request(query)))
            searching.append(time.perf_counter() - began)
        best = ranker.search(Request(query, exhaustive=True))
        whole, encoded = statistics.median(searching), statistics.median(encoding)
        yield timed(
            f"sentence_over_{count}_hours",
            whole,
            times_encoding=whole / encoded,
            results=statistics.mean(map(len, found)),
            share_of_exhaustive=statistics.mean(each in found[-1] for each in best),
            private_mb=_private_megabytes(),
        )
    remove_if_unused(index.folder)


def repeats(folder: Path) -> Iterator[Row]:
    """The command on an unchanged folder, whose videos are copies of one."""
    write_video(folder / "clip.mp4", np.zeros((30, 16, 16, 3), np.uint8), 1)
    for count in (10, 10_000):
        for number in range(count):
            (videos := folder / f"{count}/{number // 100}").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / "clip.mp4", videos / f"{number}.mp4")
        time.sleep(SETTLING_SECONDS)
        line = "search", folder / str(count), "a black screen"
        first, *later = (command(*line, cache=folder / "repeats") for _ in range(3))
        yield timed(f"search_{count}_videos_again", min(later), first=first)


def write_footage(path: Path, seconds: int, keyframes: int, *, still: bool) -> None:
    """1080p H.264 at 30 frames a second and 8 Mbit/s: a textured scene that pans, or does not."""
    rng = np.random.default_rng(0)
    scene = rng.integers(0, 256, (200, 240 + 30 * seconds), np.uint8).repeat(9, 0).repeat(9, 1)
    options = {"preset": "veryfast", "g": str(keyframes), "sc_threshold": "0"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options, width=1920, height=1080)
        stream.codec_context.bit_rate = 8_000_000
        grain = rng.integers(0, 6, (1700, 1920), np.uint8)
        for number in range(30 * seconds):
            left, top = 0 if still else 4 * number, rng.integers(80)
            planes = scene[:1620, left : left + 1920] // 2 + 60 + grain[top : top + 1620]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode())


def footage(folder: Path) -> Iterator[Row]:
    """Seconds of video indexed in a second, beside decoding every frame and nothing more."""
    kinds = {
        "warm_up": (30, True),
        "phone": (30, False),
        "film": (250, False),
        "still": (250, True),
    }
    for name, (keyframes, still) in kinds.items():
        path, length = folder / f"{name}.mp4", 1 if name == "warm_up" else 40
        write_footage(path, length, keyframes, still=still)
        seconds = fastest(whenwhat.Library(path).update, 1, warm=False)
        decoding = fastest(lambda: [*frames_of_rows(path, length, [0])], 1, warm=False)  # noqa: B023
        if name != "warm_up":
            yield timed(f"index_1080p_{name}", seconds, length, times_decoding=seconds / decoding)


class _FreeNetwork(FrameExtractor):
    def _start(self, rows: list[np.ndarray]) -> jax.Array | None:
        return jax.device_put(np.zeros((1, len(rows), 1), np.float32))


def decoders(folder: Path) -> Iterator[Row]:
    """Rows a second with a network that costs nothing, on 1, 2, 4 and more cores. For Linux."""
    extractor, cores = _FreeNetwork(DEFAULT_BACKBONE), sorted(os.sched_getaffinity(0))
    write_footage(video := folder / "film.mp4", seconds := 10, 250, still=False)

    def rate(count: int, at_once: int) -> float:
        os.sched_setaffinity(0, cores[:count])  # which new threads inherit
        extractor.decoders, videos = at_once, [video] * 2 * count
        return seconds * len(videos) / fastest(lambda: [*extractor.pieces(videos, 1.0)], 2)

    one_core = rate(1, 1)
    for count in (2**power for power in range(1, len(cores).bit_length())):
        together = rate(count, count)
        yield {
            "name": f"decode_on_{count}_cores",
            "per_second": together,
            "times_one_core": together / one_core,
            "times_one_video_at_once": together / rate(count, 1),
        }
    os.sched_setaffinity(0, cores)
