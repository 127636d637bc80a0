"""What the runs that are named on the command line give the app."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hlgt_jax.serving.untrained import names_backbone
from input_pipeline import audit
from input_pipeline.annotations.sentences import read_sentences
from input_pipeline.config import SPLITS, as_paths
from input_pipeline.features.collection import holds_videos
from input_pipeline.video.ids import VideoIds
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket
from whenwhat_core.runs.folder import RunFolder


class Runs(NamedTuple):
    grounding: str | None  # a run, or a backbone's name
    captioning: list[str]  # an ensemble


def by_task(runs: Sequence[str]) -> Runs:
    captioning = [run for run in runs if _config(run).get("task") == "captioning"]
    grounding = [run for run in runs if run not in captioning]
    if len(grounding) > 1:
        raise InputError("The app takes one grounding run.")
    return Runs(grounding[0] if grounding else None, captioning)


def _config(run: str) -> dict:
    return {} if names_backbone(run) else RunFolder(run).read_manifest().config


def own_videos(runs: Sequence[str]) -> Path | None:
    """The videos that a run trained on, or the sample that a demo left."""
    for run in runs:
        if data := _config(run).get("data"):
            for folder in [*as_paths(data["features"]), RunFolder(run).folder / "data/videos"]:
                if not in_bucket(folder) and holds_videos(folder):
                    return folder
    return None


def example_sentences(run: str, videos: Mapping[str, Path]) -> list[str]:
    """From a grounding run's annotations, if they are still there. Those of `videos` go first."""
    data, sentences = _config(run).get("data", {}), []
    for split in reversed(SPLITS):
        demo = [RunFolder(run).folder / f"data/{split}.jsonl"] if data.get("demo_videos") else []
        for path in as_paths(data.get(split, "")) or demo:
            with contextlib.suppress(InputError, OSError), audit.collect(quietly=True):
                sentences += read_sentences(path)
    ids = VideoIds.of_files(videos)
    return [each.text for each in sorted(sentences, key=lambda each: not ids.find(each.video))]
