"""How good a library's results are: python -m benchmarks.search FOLDER ANNOTATIONS [--run RUN]

Searches for every annotated sentence, and for those of absent_sentences.txt, which a model wrote
for videos of sports, cooking and streets. Check that none of them happens in yours.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import whenwhat
from hlgt_jax.training.calibration import EVENT_HIT
from hlgt_jax.training.metrics import iou
from input_pipeline.annotations.sentences import Sentence, read_sentences
from input_pipeline.video.ids import VideoIds
from whenwhat.cli import tune_process

ABSENT = Path(__file__).with_name("absent_sentences.txt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--run")
    args = parser.parse_args()
    tune_process()
    sentences = read_sentences(args.annotations, [])
    durations = {each.video: each.duration for each in sentences if each.duration}
    library = whenwhat.Library(args.folder, args.run, durations=durations)
    library.update()
    ids = VideoIds(library.videos)

    def is_hit(result: whenwhat.Result, sentence: Sentence) -> bool:
        overlaps = iou(np.reshape(sentence.spans, (-1, 2)), np.array([result.start, result.end]))
        return result.video == ids.find(sentence.video) and overlaps.max() >= EVENT_HIT

    queries = library.grounder.queries([sentence.text for sentence in sentences])
    found = [*zip(library.search(queries), sentences, strict=True)]
    absent = library.search(ABSENT.read_text().splitlines())
    every = library.search(queries[::10], exhaustive=True)
    figures: dict[str, list[Any]] = {
        "first result in the right video": [
            bool(own) and own[0].video == ids.find(sentence.video) for own, sentence in found
        ],
        "real sentences that get something": [bool(own) for own, _ in found],
        "absent sentences that get nothing": [not own for own in absent],
        "mean score of the results": [each.score for own, _ in found for each in own],
        "their hit rate": [is_hit(each, sentence) for own, sentence in found for each in own],
        "mean score of the first results": [own[0].score for own, _ in found if own],
        "their hit rate ": [is_hit(own[0], sentence) for own, sentence in found if own],
        "share of the exhaustive top ten": [
            each in own for best, (own, _) in zip(every, found[::10], strict=True) for each in best
        ],
    }
    for name, values in figures.items():
        print(f"{name:<36}{np.mean(values):.3f}")


if __name__ == "__main__":
    main()
