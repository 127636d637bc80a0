"""The commands that make and keep features: `extract`, `convert` and `cache`."""

import logging
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand, add_hosts
from whenwhat_core.errors import InputError, counted, first_few

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(
        extract, "Turn videos, or subtitle tracks, into features. Run it again to resume."
    )
    add("videos", type=Path, metavar="VIDEO_OR_FOLDER")
    add("--backbone", required=True, metavar="NAME", help="a hub name or a folder")
    add("--fps", type=float, default=1.0, help="rows of features a second (default: 1)")
    add("--out", type=Path, required=True, metavar="DIR")
    add_hosts(add)

    add = command(cache, "Show what the cache holds, or clear it.")
    add("--clear", action="store_true", help="remove all that no running command is using")
    add("--indexes", action="store_true", help="with --clear: the indexes and transcripts too")

    add = command(convert, "Turn a backbone's PyTorch weights into safetensors.")
    add("weights", metavar="WEIGHTS", help="a .pth or .bin file, a folder or a hub name")
    add("out", type=Path, metavar="OUT", help="the folder to write")


def extract(args: Namespace) -> None:
    from input_pipeline.features.feature_folder import extract_to_folder
    from input_pipeline.features.recipe import Extraction
    from input_pipeline.text.tracks import find_tracks
    from input_pipeline.video.finding import find_videos
    from whenwhat_core.backbones.families import has_image_tower
    from whenwhat_core.backbones.hub import canonical

    if not 0.001 <= args.fps <= 240:
        raise InputError(f"--fps must be from 0.001 to 240, not {args.fps:g}.")
    videos = (find_videos if has_image_tower(args.backbone) else find_tracks)(args.videos)
    errors = extract_to_folder(videos, Extraction(canonical(args.backbone), 1 / args.fps), args.out)
    logger.info(
        "%s has the features of %d of %d videos.", args.out, len(videos) - len(errors), len(videos)
    )
    if errors:
        raise InputError(f"There are no features for {counted(len(errors), 'video')}, named above.")


def cache(args: Namespace) -> None:
    from humanize import naturalsize

    from whenwhat.cli.report import aligned
    from whenwhat_core.io.cache import INDEXES, KINDS, TRANSCRIPTS, remove_if_unused, size_of
    from whenwhat_core.io.catalogue import cache_folder

    def sizes() -> dict[str, int]:
        return {kind.description: sum(map(size_of, kind.entries())) for kind in KINDS}

    held = sizes()
    if args.clear:
        kinds = [kind for kind in KINDS if args.indexes or kind not in (INDEXES, TRANSCRIPTS)]
        kept = [entry for kind in kinds for entry in kind.entries() if not remove_if_unused(entry)]
        before, held = sum(held.values()), sizes()
        logger.info("Removed %s.", naturalsize(max(before - sum(held.values()), 0)))
        if kept:
            logger.warning("Kept what is in use or could not be removed: %s", first_few(kept, 2))
    print(cache_folder())
    sizes_and_total = held | {"total": sum(held.values())}
    print(aligned([[f"  {kind}", naturalsize(size)] for kind, size in sizes_and_total.items()]))


def convert(args: Namespace) -> None:
    from whenwhat_core.backbones.convert import convert

    convert(args.weights, args.out)
    logger.info("Wrote %s. Name it as a backbone.", args.out)
