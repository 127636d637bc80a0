"""How good a library's results are: python -m benchmarks.search FOLDER ANNOTATIONS [--run RUN]

Searches for every annotated sentence, and for those of absent_sentences.txt. `--short` adds the
queries of short_queries.csv. A model wrote both files for the ActivityNet videos of
docs/results.md. Every second sentence, and the short queries marked `tune`, chose the constants of
SigLIP's scores and moments, so each figure is also given for the other half alone.
"""

import argparse
import csv
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import whenwhat
from hlgt_jax.training.calibration import EVENT_HIT
from hlgt_jax.training.metrics import iou
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.video.ids import VideoIds
from whenwhat.cli import tune_process
from whenwhat.cli.report import aligned

ABSENT = Path(__file__).with_name("absent_sentences.txt")
SHORT = Path(__file__).with_name("short_queries.csv")

Figure = tuple[str, Sequence[float], Sequence[bool]]  # its name, values, and which were held out


def _firsts(library: whenwhat.Library, texts: Sequence[str]) -> list[whenwhat.Result]:
    nothing = whenwhat.Result("", Path(), 0, 0, 0)
    return [own[0] if own else nothing for own in library.search(texts, top=1)]


def _sentences(library: whenwhat.Library, sentences: Sequence[Sentence]) -> Iterator[Figure]:
    ids, firsts = VideoIds(library.videos), _firsts(library, [each.text for each in sentences])
    right = np.array([f.video == ids.find(s.video) for f, s in zip(firsts, sentences, strict=True)])
    overlaps = [
        iou(np.reshape(sentence.spans, (-1, 2)), np.array([first.start, first.end])).max()
        for first, sentence in zip(firsts, sentences, strict=True)
    ]
    held_out = [number % 2 == 1 for number in range(len(sentences))]
    yield "sentences: first result in the right video", [*100 * right], held_out
    yield "  and with an IoU of 0.3", [*100 * (right & (np.array(overlaps) >= EVENT_HIT))], held_out
    yield "  fair or strong", [100 * (each.strength != "weak") for each in firsts], held_out
    yield "  median seconds", [each.end - each.start for each in firsts], held_out
    absent = _firsts(library, ABSENT.read_text().splitlines())
    held_out = [number % 2 == 1 for number in range(len(absent))]
    yield "absent sentences: weak", [100 * (each.strength == "weak") for each in absent], held_out


def _short_queries(library: whenwhat.Library) -> Iterator[Figure]:
    with SHORT.open(encoding="utf-8") as file:
        rows = [*csv.DictReader(file)]
    present, absent = ([row for row in rows if bool(row["videos"]) == x] for x in (True, False))
    firsts = _firsts(library, [row["query"] for row in present])
    held_out = [row["part"] == "report" for row in present]
    right = [f.video in row["videos"].split() for f, row in zip(firsts, present, strict=True)]
    yield "short queries: not empty", [100 * bool(each.video) for each in firsts], held_out
    yield "  first result in a right video", [100 * each for each in right], held_out
    yield "  fair or strong", [100 * (each.strength != "weak") for each in firsts], held_out
    yield "  median seconds", [each.end - each.start for each in firsts], held_out
    weak = [100 * (f.strength == "weak") for f in _firsts(library, [r["query"] for r in absent])]
    yield "absent short queries: weak", weak, [row["part"] == "report" for row in absent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--run")
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--quick", action="store_true", help="gives new videos only a first pass")
    parser.add_argument("--every", type=int, default=1, help="takes one sentence in so many")
    args = parser.parse_args()
    tune_process()
    sentences = read_sentences(args.annotations, [])
    durations = {each.video: each.duration for each in sentences if each.duration}
    library = whenwhat.Library(args.folder, args.run, durations=durations)
    library.update(quick=args.quick)
    lines = [["", "all", "held out"]]
    figures = [*_sentences(library, sentences[:: args.every])]
    figures += _short_queries(library) if args.short else ()
    for name, values, held_out in figures:
        average = statistics.median if "median" in name else statistics.fmean
        lines.append(
            [name, *(f"{average(x):.1f}" for x in (values, np.compress(held_out, values)))]
        )
    print(aligned(lines))


if __name__ == "__main__":
    main()
