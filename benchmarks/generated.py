"""Generated data with the sizes of the real sets: random features, and words that mean nothing."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from whenwhat_core.io.files import write_json, write_json_lines

PERCENTILES = (0, 5, 25, 50, 75, 90, 99, 100)
WORDS = 3625  # as in Kinetics-GEBC's training captions
Spread = tuple[float, ...]  # a value at each of `PERCENTILES`


@dataclasses.dataclass(frozen=True)
class GroundingSet:
    """Measured on the public training annotations."""

    seconds: Spread
    sentences: Spread  # of a video
    words: Spread
    step: float  # 0: every video has `rows`
    width: int
    rows: int = 256

    def rows_in(self, seconds: float) -> int:
        return int(np.ceil(seconds / self.step)) if self.step else self.rows


SETS = {
    "tacos": GroundingSet(
        (52, 62, 104, 159, 242, 424, 1201, 1402),
        (66, 78, 105, 126, 159, 179, 226, 230),
        (1, 3, 5, 7, 10, 15, 25, 46),
        step=16 / 29.4,
        width=4096,
    ),
    "charades_sta": GroundingSet(
        (5.5, 18, 28, 30.7, 32.5, 38, 60, 194),
        (1, 1, 1, 2, 3, 4, 7, 10),
        (2, 3, 5, 6, 8, 9, 10, 11),
        step=0.5,
        width=2048,
    ),
    "activitynet": GroundingSet(
        (1.6, 18, 62, 114, 173, 211, 237, 755),
        (2, 2, 3, 3, 4, 6, 11, 27),
        (4, 6, 9, 12, 17, 21, 36, 74),
        step=0,
        width=2048,
    ),
    "qvhighlights": GroundingSet(
        (120, 150, 150, 150, 150, 150, 150, 150),
        (1, 1, 1, 1, 1, 1, 2, 2),
        (4, 6, 8, 10, 13, 16, 22, 44),
        step=2,
        width=2816,
    ),
}
# Kinetics-GEBC's val file: seconds from one boundary to the next, and each field's words.
GAPS = (0.1, 0.6, 1.1, 1.7, 2.7, 4.1, 7.7, 9.6)
CAPTION_WORDS = {
    "subject": (1, 2, 4, 6, 7, 9, 12, 20),
    "status_before": (1, 1, 4, 7, 10, 13, 22, 36),
    "status_after": (1, 1, 4, 7, 9, 12, 19, 30),
}


def draw(spread: Spread, count: int, rng: np.random.Generator) -> np.ndarray:
    """At evenly spaced percentiles, so that even a few are typical, in random order."""
    return rng.permutation(np.interp((np.arange(count) + 0.5) * 100 / count, PERCENTILES, spread))


def _sentences(words: Spread, count: int, rng: np.random.Generator) -> list[str]:
    lengths = draw(words, count, rng).round().astype(int)
    return [" ".join(f"w{word}" for word in rng.choice(WORDS, (n,))) for n in lengths]


def _noise(folder: Path, rows: dict[str, int], *row_shape: int) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    rng, longest = np.random.default_rng(0), max(rows.values())
    pool = rng.standard_normal((2 * longest, *row_shape), np.float32).astype(np.float16)
    for video, count in rows.items():
        array = pool[rng.integers(longest) :][:count].copy()
        array[0] = rng.standard_normal(row_shape)  # so that a video can be told by its first row
        np.save(folder / f"{video}.npy", array)
    return str(folder)


def word_vectors(folder: Path) -> str:
    vectors = np.random.default_rng(0).normal(size=(WORDS, 300)).round(4).tolist()
    lines = (f"w{word} {' '.join(map(str, vector))}\n" for word, vector in enumerate(vectors))
    (folder / "vectors.txt").write_text("".join(lines))
    return str(folder / "vectors.txt")


def grounding_annotations(folder: Path, kind: GroundingSet, **videos: int) -> dict[str, int]:
    """Writes sentences on that many videos for each named split. Returns each video's rows."""
    rng, rows = np.random.default_rng(0), {}
    for split, count in videos.items():
        counts = draw(kind.sentences, count, rng).round().astype(int)
        texts, lines = iter(_sentences(kind.words, counts.sum(), rng)), []
        for index, seconds in enumerate(draw(kind.seconds, count, rng)):
            video = f"{split}-{index}"
            rows[video] = kind.rows_in(seconds)
            lines += [
                {
                    "vid": video,
                    "query": next(texts),
                    "duration": seconds.item(),
                    "relevant_windows": [span],
                }
                for span in np.sort(rng.uniform(0, seconds, (counts[index], 2))).tolist()
            ]
        write_json_lines(folder / f"{split}.jsonl", lines)
    return rows


def grounding(folder: Path, kind: GroundingSet, **videos: int) -> dict[str, Any]:
    """The same with features. Returns the `data` settings."""
    rows = grounding_annotations(folder, kind, **videos)
    return (
        {"test": ""}
        | {split: str(folder / f"{split}.jsonl") for split in videos}
        | {
            "features": _noise(folder / "features", rows, kind.width),
            "step": kind.step or None,
            "word_vectors": word_vectors(folder),
        }
    )


def captioning(folder: Path, **boundaries: int) -> dict[str, Any]:
    """The boundaries share a few videos of ten seconds, which spares the disk and nothing else."""
    rng, videos = np.random.default_rng(0), dict[str, int]()
    for split, count in boundaries.items():
        texts = {field: _sentences(words, count, rng) for field, words in CAPTION_WORDS.items()}
        records: dict[str, list[Any]] = {}
        gaps = np.column_stack([draw(GAPS, count, rng), draw(GAPS, count, rng)])
        gaps *= np.minimum(9.9 / gaps.sum(1, keepdims=True), 1)
        for index, (before, after) in enumerate(gaps.tolist()):
            time = rng.uniform(before, 9.95 - after)
            times = {
                "prev_timestamp": time - before,
                "timestamp": time,
                "next_timestamp": time + after,
            }
            captions = {field: own[index] for field, own in texts.items()}
            record = times | captions | {"label": "Change of Action", "duration": 10}
            records.setdefault(f"{split}-{index % 32}", []).append(record)
        write_json(folder / f"{split}.json", records)
        videos |= dict.fromkeys(records, 20)
    return (
        {"test": ""}
        | {split: str(folder / f"{split}.json") for split in boundaries}
        | {
            "features": _noise(folder / "clip", videos, 512),
            "motion": _noise(folder / "swin", videos, 768),
            "regions": _noise(folder / "regions", videos, 10, 2048),
            "word_vectors": word_vectors(folder),
        }
    )
