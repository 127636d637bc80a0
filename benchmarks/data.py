"""Preparing, loading, scoring and extracting."""

import dataclasses
import re
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks import generated
from benchmarks.models import captioner, paper_hlgt, prepared
from benchmarks.timing import Row, command, fastest, finish, flags, start, timed
from input_pipeline.annotations.boundaries import FIELDS, read_boundaries
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.batching.loader import Loader
from input_pipeline.demo import world
from input_pipeline.features.extraction import extractor
from input_pipeline.video.clips import write_video
from whenwhat.checking import Checked
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.files import write_json_lines

BACKBONE = "microsoft/resnet-50"


def _loader(name: str, checked: Checked) -> Row:
    loader = Loader(
        checked.splits["train"], Replicas(), checked.experiment.config.train.batch_size, seed=0
    )
    sizes: list[int] = []

    def read() -> None:
        batches = map(jax.block_until_ready, loader.batches(range(150)))
        sizes[:] = [x.nbytes for batch in batches for x in jax.tree.leaves(batch)]

    return timed(name, fastest(read, 2), sum(sizes))


def loading(folder: Path) -> Iterator[Row]:
    """In bytes a second: of the source files when preparing, and of batches when loading."""
    data = generated.grounding(folder / "prepare", generated.SETS["tacos"], train=60, val=6)
    size = sum(file.stat().st_size for file in Path(data["features"]).iterdir())
    began = time.perf_counter()
    checked = prepared("tacos", data, folder)
    yield timed("prepare_bytes", time.perf_counter() - began, size)
    yield _loader("load_bytes_tacos", checked)
    yield _loader("load_bytes_hlgt_paper", paper_hlgt(folder))
    yield _loader("load_bytes_gebc_paper", captioner(folder, "kinetics_gebc:paper"))


def scoring(folder: Path) -> Iterator[Row]:
    """The whole `score` command, on files as large as ActivityNet's and Kinetics-GEBC's val."""
    rng, out = np.random.default_rng(0), folder / "predictions.jsonl"
    kind = dataclasses.replace(generated.SETS["activitynet"], width=2, rows=2)
    truth = Path(generated.grounding(folder / "score", kind, val=4600)["val"])
    sentences = read_sentences(truth)
    windows = np.sort(rng.uniform(0, 120, (len(sentences), 10, 3))).round(4).tolist()
    lines = zip(sentences, windows, strict=True)
    write_json_lines(
        out,
        (
            {"qid": s.qid, "vid": s.video, "query": s.text, "pred_relevant_windows": w}
            for s, w in lines
        ),
    )
    yield timed(
        "score_spans",
        min(command("score", truth, out, cache=folder) for _ in range(3)),
        len(sentences),
    )

    truth = Path(generated.captioning(folder / "score", val=6751)["val"])
    boundaries = read_boundaries(truth)
    captions = [dict(zip(FIELDS, b.captions or (), strict=True)) for b in boundaries[::-1]]
    write_json_lines(
        out, ({"boundary_id": b.id} | c for b, c in zip(boundaries, captions, strict=True))
    )
    yield timed("score_captions", command("score", truth, out, cache=folder), 3 * len(boundaries))


def extraction(folder: Path) -> Iterator[Row]:
    """Rows a second, decoding included. It downloads the backbone."""
    events, video = world.invent_events(np.random.default_rng(0)), folder / "video.mp4"
    write_video(video, world.render(events, fps=24, pixels=480), 24)
    seconds = fastest(lambda: list(extractor(BACKBONE).pieces([video], 0.25)), 1)
    yield timed("extract_resnet50", seconds, world.SECONDS / 0.25)


def scale(folder: Path) -> Iterator[Row]:
    """ActivityNet's number of videos, ten times that, and then with features 8 times as large.

    Private memory is the highest RssAnon of a short run of a small model, so this needs Linux.
    """
    small = {"width": 16, "local_level": False, "global_level": False, "decoder_layers": 0}
    for videos, width in [(10_009, 32), (100_090, 32), (100_090, 256)]:
        own = folder / f"scale-{videos}-{width}"
        kind = dataclasses.replace(generated.SETS["activitynet"], width=width, rows=32)
        settings = ["--config=activitynet", f"--workdir={own / 'run'}", *flags("model", small)]
        settings += flags("data", generated.grounding(own, kind, train=videos, val=20))
        seconds = command("check", *settings, cache=own / "cache")
        process, most = (
            start("train", *settings, "--config.train.max_steps=300", cache=own / "cache"),
            0,
        )
        while process.poll() is None:
            status = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            most = max(most, int(status[1]) * 1024 if status else 0)
            time.sleep(0.1)
        finish(process)
        yield timed(
            f"scale_{videos}x{width}",
            seconds,
            videos,
            feature_bytes=videos * 32 * width * 2,
            private_bytes=most,
        )
