"""Grounding from a pretrained space, with no labels, few and many.

python -m benchmarks.shared_space FOLDER FEATURES ANNOTATIONS [ANNOTATIONS ...]

FEATURES is from `whenwhat extract`, with a backbone that has a text tower. The sentences are
pooled and cut into folds by video. Each row is scored on every fold after training on others, so it
is a mean over the same sentences as the untrained row. With `--test`, each fold is a draw from all
sentences, and is scored on that file. It goes on where it was stopped.
"""

import argparse
import logging
import statistics
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import whenwhat
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.features.recipe import Extraction
from whenwhat.cli import tune_process
from whenwhat.evaluation import Ensemble
from whenwhat.settings import override
from whenwhat_core.io.files import write_json_lines
from whenwhat_core.training.scores import Scores

SCORES = ("R1@0.5", "R1@0.7", "mAP", "mIoU")


def _write(path: Path, sentences: Sequence[Sentence]) -> Path:
    lines = (
        {"vid": s.video, "query": s.text, "duration": s.duration, "relevant_windows": s.spans}
        for s in sentences
    )
    write_json_lines(path, lines)
    return path


def _row(title: str, results: Sequence[dict[str, Scores]], sizes: Sequence[int]) -> str:
    cells = [*(("test", score) for score in SCORES), ("test_wrong_video", "R1@0.5")]
    means = [statistics.fmean([r[split][name] for r in results], sizes) for split, name in cells]
    return f"| {title} | {' | '.join(f'{mean:.1f}' for mean in means)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shared_space", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("annotations", type=Path, nargs="+")
    parser.add_argument("--test", type=Path, help="annotations to score on, in place of folds")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument(
        "--source",
        type=int,
        help="ids that share this many first characters are of one source video",
    )
    parser.add_argument("--sentences", type=int, nargs="+", default=[0], help="to train on; 0: all")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="in the config")
    args = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)
    if not (made := Extraction.beside(args.features)):
        parser.error(f"{args.features} has no recipe.json")

    sentences = [sentence for path in args.annotations for sentence in read_sentences(path)]
    folds = [zlib.crc32(s.video[: args.source].encode()) % args.folds for s in sentences]
    print(f"| training sentences | {' | '.join(SCORES)} | R1@0.5, wrong video |")
    print("|---|" + "---:|" * (len(SCORES) + 1))
    everything = args.test or _write(args.folder / "all.jsonl", sentences)
    marks = Ensemble([made.backbone]).evaluate(None, everything, {"features": str(args.features)})
    print(_row("none", [{name: each.scores() for name, each in marks.items()}], [1]), flush=True)

    for count in args.sentences:
        results, sizes = [], []
        for fold in range(args.folds):
            train = [s for s, own in zip(sentences, folds, strict=True) if own != fold]
            test = [s for s, own in zip(sentences, folds, strict=True) if own == fold]
            if args.test:
                train, test = sentences, read_sentences(args.test)
            chosen = np.sort(np.random.default_rng(fold).permutation(len(train))[: count or None])
            folder, config = args.folder / f"{count}-{fold}", whenwhat.load_config("custom")
            config.data.train = str(_write(folder / "train.jsonl", [train[n] for n in chosen]))
            config.data.test = str(_write(folder / "test.jsonl", test))
            config.data.features = str(args.features)
            override(config, dict(setting.split("=", 1) for setting in args.set))
            results.append(whenwhat.train(config, folder / "run"))
            sizes.append(len(test))
        print(_row(str(count or "all"), results, sizes), flush=True)


if __name__ == "__main__":
    main()
