"""How well and how fast a captioning run logs the changes in videos.

python -m benchmarks.changes boundaries RUN VIDEOS ANNOTATIONS [--tolerance SECONDS] [--spans]
python -m benchmarks.changes topic RUN VIDEOS SENTENCES
python -m benchmarks.changes speed RUN

VIDEOS is a folder of videos or of their features. With --spans, ANNOTATIONS holds sentences, and
the ends of their spans are the boundaries.
"""

import argparse
import json
import logging
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.growth import measured
from gebc_jax.extensions.detection import boundary_f1
from gebc_jax.serving.captioner import Captioner, PreparedVideo
from gebc_jax.training.experiment import CaptioningExperiment
from input_pipeline.annotations.boundaries import read_boundaries
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.video.ids import VideoIds
from whenwhat.cli import tune_process
from whenwhat_core.runs.folder import RunFolder

MOMENTS = 8  # that are captioned in each video, for the topic score
SHOT_SECONDS = 8  # on average, in the generated features


def _videos(captioner: Captioner, folder: Path, wanted: Iterable[str]) -> list[PreparedVideo]:
    videos = dict(captioner.encode_all(folder))
    ids = VideoIds(videos)
    return [videos[ids.find(name) or name] for name in wanted]


def ends_of_spans(spans: Iterable[Sequence[float]], duration: float, apart: float) -> list[float]:
    """An end within `apart` seconds of the one before it, or of the video's, is no new boundary."""
    kept = [0.0]
    for time in sorted(time for span in spans for time in span):
        if kept[-1] + apart < time < duration - apart:
            kept.append(time)
    return kept[1:]


def boundaries(args: argparse.Namespace) -> dict[str, float]:
    """F1, beside as many evenly spaced ones in each video, and beside another video's own."""
    spans: dict[str, list[Sequence[float]]] = {}
    if args.spans:
        for sentence in read_sentences(args.annotations):
            spans.setdefault(sentence.video, []).extend(sentence.spans)
    else:
        for boundary in read_boundaries(args.annotations):
            spans.setdefault(boundary.video, []).append([boundary.time])
    captioner = Captioner.load(args.run)
    videos = _videos(captioner, args.videos, spans)
    durations = [video.duration for video in videos]
    truth = [
        ends_of_spans(own, duration, args.apart if args.spans else 0)
        for own, duration in zip(spans.values(), durations, strict=True)
    ]
    found = [[*captioner.boundaries(video)] for video in videos]
    even = [np.linspace(0, d, len(f) + 2)[1:-1] for f, d in zip(found, durations, strict=True)]
    wrong = [np.multiply(found[n - 1], d / durations[n - 1]) for n, d in enumerate(durations)]
    rows: dict[str, Sequence[Iterable[float]]] = {
        "F1": found,
        "evenly_spaced": even,
        "wrong_video": wrong,
    }
    return {
        name: boundary_f1([[*each] for each in times], truth, args.tolerance)
        for name, times in rows.items()
    } | {"found": sum(map(len, found)), "true": sum(map(len, truth))}


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[a-z]{3,}", text.lower())}


def topic_score(captions: Iterable[tuple[str, str]], sentences: Mapping[str, str]) -> float:
    """How often, in percent, a (video, caption) fits that video's `sentences` best of all.

    A fit is the summed idf of the shared stems, over the root of the video's number of stems.
    Videos that tie share the point.
    """
    stems = {video: _stems(text) for video, text in sentences.items()}
    uses = Counter(stem for own in stems.values() for stem in own)
    points = []
    for video, caption in captions:
        fits = {
            name: math.fsum(math.log(len(stems) / uses[s]) for s in _stems(caption) & own)
            / math.sqrt(len(own))
            for name, own in stems.items()
        }
        best = [name for name, fit in fits.items() if fit == max(fits.values())]
        points.append((video in best) / len(best))
    return 100 * float(np.mean(points))


def topic(args: argparse.Namespace) -> dict[str, float]:
    sentences: dict[str, str] = {}
    for each in read_sentences(args.annotations):
        sentences[each.video] = f"{sentences.get(each.video, '')} {each.text}"
    captioner, names = Captioner.load(args.run), [*sentences]
    captions = [
        (number, " ".join(captioner.caption(video, (n + 0.5) / MOMENTS * video.duration)[:3]))
        for number, video in enumerate(_videos(captioner, args.videos, names))
        for n in range(MOMENTS)
    ]
    return {
        name: topic_score([(names[number - shift], text) for number, text in captions], sentences)
        for name, shift in {"topic": 0, "wrong_video": 1}.items()
    } | {"chance": 100 / len(names)}


def speed(args: argparse.Namespace) -> dict[str, float]:
    """The whole `caption` command, from cold, on generated shots of one hour and of ten."""
    recipe = CaptioningExperiment.load(RunFolder(args.run)).recipes["features"]
    rng, results = np.random.default_rng(0), dict[str, float]()
    for hours in (1, 10):
        count = round(hours * 3600 / (recipe.step or 1))
        shot = (rng.random(count) < (recipe.step or 1) / SHOT_SECONDS).cumsum()
        rows = rng.standard_normal((shot[-1] + 1, recipe.row_size), np.float32)[shot]
        with tempfile.TemporaryDirectory(prefix="whenwhat-benchmarks-") as scratch:
            video, log = Path(scratch, "video.npy"), Path(scratch, "log.jsonl")
            np.save(video, rows + 0.3 * rng.standard_normal(rows.shape, np.float32))
            command = "caption", args.run, "--video", video, "--duration", 3600 * hours
            row = measured("log", 1, Path(scratch), *command, "--out", log)
            row["changes"] = len(log.read_text().splitlines())
        results |= {f"{n}_{hours}h": row[n] for n in ("seconds", "peak_bytes", "changes")}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changes", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function in (boundaries, topic, speed):
        command = commands.add_parser(function.__name__)
        command.set_defaults(function=function)
        command.add_argument("run", type=Path)
        if function is not speed:
            command.add_argument("videos", type=Path)
            command.add_argument("annotations", type=Path)
        if function is boundaries:
            command.add_argument("--tolerance", type=float, default=1.0)
            command.add_argument("--spans", action="store_true")
            command.add_argument("--apart", type=float, default=1.0, help="for --spans")
    args = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)
    print(json.dumps({name: round(value, 1) for name, value in args.function(args).items()}))


if __name__ == "__main__":
    main()
