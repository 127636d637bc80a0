"""The table of accuracy: python -m benchmarks.accuracy FOLDER [--data NAME=VALUE ...]

Trains each row into FOLDER, on the demo world or, given `--data`, with configs/custom.py on those
data. It goes on where it was stopped. `--spliced` puts each video among seven others instead.
"""

import argparse
import logging
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import whenwhat
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.features.readers import FeatureSource
from whenwhat.cli import tune_process
from whenwhat.settings import override
from whenwhat_core.io.files import write_json_lines

SCORES = ("R1@0.5", "R1@0.7", "R5@0.5", "mAP")
_NO_LOCAL, _NO_GLOBAL = {"model.local_level": False}, {"model.global_level": False}
_PLAIN_LOSS = {"loss.cycle": "none", "loss.boundary": False}
_SHALLOW = _NO_LOCAL | _NO_GLOBAL | {"model.decoder_layers": 0, "loss.cycle": "none"}
# Each row's folder, its name, how many seeds it gets, whether it is `:paper`, and what it changes.
ROWS: list[tuple[str, str, int, bool, dict[str, Any]]] = [
    ("blind", "video-blind: the prior alone", 1, False, _SHALLOW | {"model.evidence_weight": 0}),
    ("i", "Table IV, i: neither level", 1, True, _NO_LOCAL | _NO_GLOBAL | _PLAIN_LOSS),
    ("ii", "ii: local level", 1, True, _NO_GLOBAL | _PLAIN_LOSS),
    ("iii", "iii: global level", 1, True, _NO_LOCAL | _PLAIN_LOSS),
    ("iv", "iv: both", 1, True, _PLAIN_LOSS),
    ("v", "v: both, and cycle consistency", 1, True, {"loss.boundary": False}),
    ("paper", "`:paper`'s model: v, and the IoU loss", 3, True, {}),
    ("free", "the same with ten free queries", 1, True, {"model.queries": "learned"}),
    ("shallow", "the default without HLGT's encoder and decoder", 3, False, _SHALLOW),
    ("default", "the default", 3, False, {}),
]


def small_paper(name: str) -> ConfigDict:
    """`:paper`'s model and loss. The demo's is small already. Others get a smaller size, and the
    default's schedule and noise."""
    config, default = whenwhat.load_config(f"{name}:paper"), whenwhat.load_config(name)
    if name != "demo":
        config.pack, config.train = default.pack, default.train
        config.model.update(width=64, max_rows=32, branch_scale=0.3)
        config.train.weight_decay = 2.0
        for setting in ("dropout", "feature_dropout", "word_dropout", "blend"):
            config.model[setting] = default.model[setting]
    return config


def splice(config: ConfigDict, folder: Path) -> None:
    """Points the config at videos that are each eight of a split's, in random order.

    A video's sentences are asked of one such video, so its position is of no use.
    """
    rng, source = np.random.default_rng(0), FeatureSource.open(Path(config.data.features))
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


def table(
    name: str, data: ConfigDict, folder: Path, rows: list[str], most_seeds: int
) -> Iterator[str]:
    yield f"| model | seeds | {' | '.join(SCORES)} | R1@0.5, wrong video |"
    yield "|---|" + "---:|" * (len(SCORES) + 2)
    for row, title, seeds, is_paper, changes in ROWS:
        if rows and row not in rows:
            continue
        runs = []
        for seed in range(min(seeds, most_seeds)):
            config = small_paper(name) if is_paper else whenwhat.load_config(name)
            config.data = data
            config.update_from_flattened_dict(changes | {"seed": seed})
            runs.append(whenwhat.train(config, folder / f"{row}-{seed}"))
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
    parser.add_argument("--seeds", type=int, default=3, help="the most that a row gets")
    args = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)
    name = "custom" if args.data else "demo"
    config = whenwhat.load_config(name)
    override(config, dict(f"data.{setting}".split("=", 1) for setting in args.data))
    if args.spliced:
        if not (config.data.val and config.data.step):
            parser.error("--spliced needs val and step in --data")
        splice(config, args.folder / "data")
    rows = args.rows or (["blind", "default"] if args.spliced else [])
    for line in table(name, config.data, args.folder, rows, 1 if args.spliced else args.seeds):
        print(line, flush=True)


if __name__ == "__main__":
    main()
