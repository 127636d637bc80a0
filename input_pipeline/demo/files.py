"""The demo world on disk, in the same forms as anyone's own data."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from input_pipeline.config import SPLITS
from input_pipeline.demo import world
from input_pipeline.demo.backbone import describe_frames
from input_pipeline.features.recipe import RECIPE_FILE, Extraction
from whenwhat_core.backbones.hub import DEMO_BACKBONE
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, write_json, write_json_lines
from whenwhat_core.io.paths import local_path

logger = logging.getLogger(__name__)

SAMPLE = "test-0"


@dataclasses.dataclass(frozen=True)
class _Stamp:
    videos: int
    all_clips: bool
    complete: bool


def write_demo(folder: Path, videos: int, *, all_clips: bool = False) -> None:
    """Writes `videos` clips for train, and a sixth as many for val and for test, only once.

    Each split has SPLIT.jsonl and SPLIT_boundaries.json, and each clip features/SPLIT-N.npy.
    videos/ has the first test clip to watch or, with `all_clips`, every clip at a small size.
    """
    if not local_path(folder):
        raise InputError("The demo world is written into the run's folder, which must be local.")
    stamp = folder / "generated.json"
    if stamp.exists() and read_json(stamp, _Stamp) == _Stamp(videos, all_clips, complete=True):
        return
    if not stamp.exists() and any(folder.glob("[!.]*")):
        raise InputError(f"The demo would write into {folder}. Choose another --workdir.")
    from input_pipeline.video.clips import write_video

    logger.info("Generating the demo world in %s", folder)
    write_json(stamp, _Stamp(videos, all_clips, complete=False))
    extraction = Extraction(DEMO_BACKBONE, step=1 / world.FPS).with_weights()
    write_json(folder / "features" / RECIPE_FILE, extraction)
    for number, split in enumerate(SPLITS):
        sentences, boundaries = [], {}
        for index in range(videos if split == "train" else max(videos // 6, 2)):
            video, rng = f"{split}-{index}", np.random.default_rng([number, index])
            events = world.invent_events(rng)
            frames = world.render(events)
            np.save(folder / "features" / f"{video}.npy", describe_frames(frames))
            if video == SAMPLE:
                write_video(
                    folder / "videos" / f"{video}.mp4",
                    world.render(events, fps=10, pixels=240),
                    10,
                )
            elif all_clips:
                write_video(folder / "videos" / f"{video}.mp4", world.render(events, fps=8), 8)
            boundaries[video] = world.boundaries(video, events)
            sentences += [
                {
                    "vid": video,
                    "query": event.sentence(rng),
                    "duration": world.SECONDS,
                    "relevant_windows": [[event.start, event.end]],
                }
                for event in events
            ]
        lines = ({"qid": qid, **sentence} for qid, sentence in enumerate(sentences))
        write_json_lines(folder / f"{split}.jsonl", lines)
        write_json(folder / f"{split}_boundaries.json", boundaries)
    write_json(stamp, _Stamp(videos, all_clips, complete=True))
