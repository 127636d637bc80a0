"""The table of accuracy: python -m benchmarks.accuracy FOLDER [--data NAME=VALUE ...]

Trains each row into FOLDER, on the demo world or, given `--data`, with configs/custom.py on those
data. It goes on where it was stopped. `--spliced` puts each video among seven others instead.
"""

import argparse
import dataclasses
import logging
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import whenwhat
from hlgt_jax.config import PAPER
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.features.readers import FeatureSource
from whenwhat.cli import tune_process
from whenwhat.settings import override
from whenwhat_core.io.files import write_json_lines

SCORES = ("R1@0.5", "R1@0.7", "R5@0.5", "mAP")
_NO_LOCAL, _NO_GLOBAL = {"model.local_level": False}, {"model.global_level": False}
_PLAIN_LOSS = {"loss.cycle": "none", "loss.boundary": False}
_SHALLOW = _NO_LOCAL | _NO_GLOBAL | {"model.decoder_layers": 0, "loss.cycle": "none"}
# Width, heads, dropout and the schedule stay those of the config that it is compared with.
_PAPER = {f"loss.{name}": value for name, value in dataclasses.asdict(PAPER.loss).items()} | {
    f"model.{name}": getattr(PAPER.model, name)
    for name in (
        "queries",
        "centre",
        "skip",
        "branch_scale",
        "expansion",
        "max_rows",
        "chapter",
        "clip_length",
        "phrase_stride",
    )
}
# Each row's folder, its name, how many seeds it gets, and what it changes.
ROWS: list[tuple[str, str, int, dict[str, Any]]] = [
    ("blind", "video-blind: the prior alone", 1, _SHALLOW | {"model.evidence_weight": 0}),
    ("paper", "`:paper`'s model at this size", 1, _PAPER),
    ("i", "Table IV, i: neither level", 1, _NO_LOCAL | _NO_GLOBAL | _PLAIN_LOSS),
    ("ii", "ii: local level", 1, _NO_GLOBAL | _PLAIN_LOSS),
    ("iii", "iii: global level", 1, _NO_LOCAL | _PLAIN_LOSS),
    ("iv", "iv: both", 1, _PLAIN_LOSS),
    ("v", "v: both, and cycle consistency", 1, {"loss.boundary": False}),
    ("shallow", "the default without HLGT's encoder and decoder", 3, _SHALLOW),
    ("default", "the default", 3, {}),
]


def splice(config: ConfigDict, folder: Path) -> None:
    """Points the config at videos that are each eight of a split's, in random order.

    A video's sentences are asked of one such video, so its position is of no use.
    """
    rng, source = np.random.default_rng(0), FeatureSource(Path(config.data.features))
    (folder / "features").mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        sentences, lines = read_sentences(Path(config.data[split])), []
        videos = sorted({sentence.video for sentence in sentences})
        for video in videos:
            order = rng.choice(
                [other for other in videos if other != video], 7, replace=False
            ).tolist()
            order.insert(place := rng.integers(8), video)
            parts = [source.read(each) for each in order]
            np.save(folder / f"features/{video}.npy", np.concatenate(parts).astype(np.float16))
            offset = sum(map(len, parts[:place])) * config.data.step
            lines += [
                {
                    "vid": video,
                    "query": s.text,
                    "relevant_windows": np.add(s.spans, offset).tolist(),
                }
                for s in sentences
                if s.video == video
            ]
        write_json_lines(folder / f"{split}.jsonl", lines)
        config.data[split] = str(folder / f"{split}.jsonl")
    config.data.features = str(folder / "features")


def table(base: ConfigDict, folder: Path, rows: list[str], most_seeds: int) -> Iterator[str]:
    yield f"| model | seeds | {' | '.join(SCORES)} | R1@0.5, wrong video |"
    yield "|---|" + "---:|" * (len(SCORES) + 2)
    for name, title, seeds, changes in ROWS:
        if rows and name not in rows:
            continue
        runs = []
        for seed in range(min(seeds, most_seeds)):
            config = ConfigDict(base.to_dict(), type_safe=False)
            config.update_from_flattened_dict(changes | {"seed": seed})
            runs.append(whenwhat.train(config, folder / f"{name}-{seed}"))
        split = "test" if "test" in runs[0] else "val"
        cells = [*((split, score) for score in SCORES), (f"{split}_wrong_video", "R1@0.5")]
        means = [statistics.fmean(run[part][score] for run in runs) for part, score in cells]
        yield f"| {title} | {len(runs)} | {' | '.join(f'{mean:.1f}' for mean in means)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", default=[], metavar="NAME=VALUE")
    parser.add_argument("--rows", nargs="+", default=[], choices=[row[0] for row in ROWS])
    parser.add_argument("--spliced", action="store_true", help="needs val and step in --data")
    args = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)
    config = whenwhat.load_config("custom" if args.data else "demo")
    override(config, dict(f"data.{setting}".split("=", 1) for setting in args.data))
    if args.spliced:
        if not (config.data.val and config.data.step):
            parser.error("--spliced needs val and step in --data")
        splice(config, args.folder / "data")
    rows = args.rows or (["blind", "default"] if args.spliced else [])
    for line in table(config, args.folder, rows, most_seeds=1 if args.spliced else 3):
        print(line, flush=True)


if __name__ == "__main__":
    main()
