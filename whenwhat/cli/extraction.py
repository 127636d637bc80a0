"""The command `extract`."""

import logging
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand
from whenwhat_core.errors import InputError

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(
        extract, "Turn videos, or subtitle tracks, into features. Run it again to resume."
    )
    add("videos", type=Path, metavar="VIDEO_OR_FOLDER")
    add("--backbone", required=True, metavar="NAME", help="a hub name or a folder")
    add("--fps", type=float, default=1.0, help="rows of features a second (default: 1)")
    add("--out", type=Path, required=True, metavar="DIR")


def extract(args: Namespace) -> None:
    from input_pipeline.features.origin import Extraction
    from input_pipeline.video.feature_folder import extract_to_folder
    from input_pipeline.video.finding import find_videos
    from input_pipeline.video.tracks import find_tracks
    from whenwhat_core.backbones.catalogue import has_image_tower
    from whenwhat_core.backbones.hub import canonical

    if not 0.001 <= args.fps <= 240:
        raise InputError(f"--fps must be from 0.001 to 240, not {args.fps:g}.")
    videos = (find_videos if has_image_tower(args.backbone) else find_tracks)(args.videos)
    errors = extract_to_folder(videos, Extraction(canonical(args.backbone), 1 / args.fps), args.out)
    logger.info(
        "%s has the features of %d of %d videos.", args.out, len(videos) - len(errors), len(videos)
    )
    if errors:
        raise InputError(f"{len(errors)} videos have no features; they are named above.")
