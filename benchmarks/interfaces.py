"""The commands and the Python interface, on the demos' runs."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import whenwhat
from benchmarks.timing import Row, command, fastest, start, timed
from hlgt_jax.training.metrics import iou
from input_pipeline.demo import world
from input_pipeline.demo.backbone import describe_frames
from whenwhat_core.io.files import read_json

SENTENCE = "the red circle grows"
EVENTS = 20  # asked for in each long video


def _trained(name: str, folder: Path, cache: str) -> Row:
    run = folder / f"{name}-{cache}"
    seconds = command("train", f"--config={name}", f"--workdir={run}", cache=folder / "training")
    scores = read_json(run / "metrics.json", dict[str, dict[str, float]])
    score = "R1@0.7" if name == "demo" else "ROUGE_L"
    both = {score: scores["test"][score], "wrong_video": scores["test_wrong_video"][score]}
    return timed(f"train_{name}_{cache}", seconds, **both)


def commands(folder: Path) -> Iterator[Row]:
    """Each whole command: cold with nothing compiled or prepared, and the best of later runs."""
    yield timed("help", min(command("--help", cache=folder) for _ in range(3)))
    for name in ("demo", "demo_gebc"):
        yield from (_trained(name, folder, cache) for cache in ("cold", "warm"))
    run, data = folder / "demo-cold", folder / "demo-cold/data"
    features = data / "features/test-0.npy"
    lines: dict[str, list[object]] = {
        "check": ["check", "--config=demo", f"--workdir={run}"],
        "ground": ["ground", run, features, SENTENCE],
        "ground_video": ["ground", run, data / "videos/test-0.mp4", SENTENCE],
        "ground_800_videos": ["ground", run, data / "features", SENTENCE],
        "caption": ["caption", folder / "demo_gebc-cold", "--video", features, "--at=4"],
        "evaluate": ["evaluate", run],
        "predict": ["predict", run, "--annotations", data / "test.jsonl", "--out", folder / "out"],
        "score": ["score", data / "test.jsonl", run / "predictions/test.jsonl"],
        "compare": ["compare", run, folder / "demo-warm"],
        "export": ["export", run, folder / "exported"],
        "search": ["search", data / "videos", SENTENCE, "--run", run],
        "cache": ["cache"],
    }
    for name, line in lines.items():
        cold, *warm = (command(*line, cache=folder / f"cache-{name}") for _ in range(4))
        yield timed(f"{name}_cold", cold)
        yield timed(f"{name}_warm", min(warm))


def hour_of_clips(
    rng: np.random.Generator,
) -> tuple[np.ndarray, list[world.Event], np.ndarray]:
    """Features of 150 demo clips end to end, with four-second events that each happen once."""

    def kind(event: world.Event) -> tuple[str, str]:
        return event.subject, event.action.base

    clips: list[list[world.Event]] = []
    targets: list[world.Event] = []
    while len(clips) < 3600 // world.SECONDS:
        events = world.invent_events(rng)
        if {*map(kind, events)} & {*map(kind, targets)}:
            continue
        if len(targets) < EVENTS:
            seen = {kind(event) for clip in clips for event in clip}
            fitting = [e for e in events if round(e.end - e.start, 1) == 4 and kind(e) not in seen]
            if not fitting:
                continue
            targets.append(fitting[0])
        clips.append(events)
    order = rng.permutation(len(clips))
    features = [describe_frames(world.render(clips[index])) for index in order]
    offsets = np.argsort(order)[:EVENTS, None] * world.SECONDS
    return (
        np.concatenate(features),
        targets,
        offsets + np.array([(e.start, e.end) for e in targets]),
    )


def lengths(folder: Path) -> Iterator[Row]:
    """The demo's run, which trained on 24-second clips, asked about longer videos."""
    run, rng = folder / "demo-cold", np.random.default_rng(7)
    if not run.exists():
        _trained("demo", folder, "cold")
    grounder, hits = whenwhat.Grounder.load(run), []
    for _ in range(5):
        features, events, truth = hour_of_clips(rng)
        found = grounder.ground(
            grounder.encode(features), [event.sentence(rng) for event in events]
        )
        hits += (iou(np.array([moments[0][:2] for moments in found]), truth) >= 0.5).tolist()

    video = grounder.encode(features[: 120 * world.FPS])
    times = [fastest(lambda: grounder.ground(video, SENTENCE), 1) for _ in range(50)]
    yield timed("further_sentence", statistics.median(times))

    def seconds(minutes: int) -> float:
        rows = features[: minutes * 60 * world.FPS]
        return fastest(lambda: grounder.ground(grounder.encode(rows), SENTENCE), 10)

    yield timed("ground_6_minutes", seconds(6))
    np.save(folder / "hour.npy", features)
    process = start("ground", run, folder / "hour.npy", *[SENTENCE] * EVENTS, cache=folder / "hour")
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(process.communicate()[1])
    more = {"R1@0.5": 100 * statistics.fmean(hits), "peak_bytes": usage.ru_maxrss * 1024}
    yield timed("ground_60_minutes", seconds(60), **more)
