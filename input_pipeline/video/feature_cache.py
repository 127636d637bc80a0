"""The cache of extracted features: `extracted/RECIPE/CONTENT.npy` in the cache folder.

RECIPE stands for the backbone's weights and the step, and CONTENT for the video's bytes. So a
video is extracted once, whatever it is called and whichever run or search asks for it.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

import filelock

from input_pipeline.features.origin import RECIPE_FILE, Extraction
from input_pipeline.video.content import ContentIds, content_ids
from input_pipeline.video.extraction import extract_each, identify
from input_pipeline.video.listing import as_text
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import EXTRACTED, remove_if_unused
from whenwhat_core.io.files import digest, write_json

logger = logging.getLogger(__name__)

# Raise it when a change to decoding changes features, so that they are extracted again.
CACHE_VERSION = 1


def _folder_of(extraction: Extraction) -> Path:
    return EXTRACTED.folder / f"{CACHE_VERSION}-{digest(extraction.weights, extraction.step)}"


def cached_features(
    folder: Path, videos: Mapping[str, Path], extraction: Extraction
) -> tuple[dict[str, Path], list[InputError]]:
    """The .npy file of each of the folder's videos, by name, and the errors of the broken ones.

    Extracts those that the cache lacks, and removes the features that this supersedes.
    """
    extraction = extraction.with_weights()
    out = _folder_of(extraction)
    out.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / "lock"), content_ids() as ids:
        if Extraction.beside(out) != extraction:
            write_json(out / RECIPE_FILE, extraction)
        contents, errors = identify(videos, ids)
        files = {name: out / f"{content}.npy" for name, content in contents.items()}
        if todo := {contents[n]: videos[n] for n, file in files.items() if not file.exists()}:
            logger.info(
                "Extracting %d of %d videos with %s.", len(todo), len(videos), extraction.backbone
            )
            for content, error in extract_each(todo, extraction, ids, out / "partial"):
                if error:
                    errors.append(error)
                else:
                    (out / "partial").replace(out / f"{content}.npy")
        _remove_superseded(folder, extraction, ids)
    return {name: file for name, file in files.items() if file.exists()}, errors


def _remove_superseded(videos: Path, current: Extraction, ids: ContentIds) -> None:
    """Removes the features of videos that are gone, and of the backbone's earlier weights."""
    # Version 0.1 kept a folder for each folder of videos, and knew nothing of their content.
    recipe = {"backbone": current.backbone, "step": current.step}
    by_path = digest(as_text(str(videos.resolve())), recipe)
    remove_if_unused(EXTRACTED.folder / by_path)
    ids.forget_missing(videos)
    # Listed first: a video's content is always recorded before its features appear.
    folders = EXTRACTED.entries()
    files = [file for folder in folders for file in folder.glob("*.npy")]
    in_use = ids.in_use()
    for file in files:
        if file.stem not in in_use:
            file.unlink(missing_ok=True)
    for folder in folders:
        other = Extraction.beside(folder)
        if not other or other.backbone != current.backbone:
            continue
        if other.weights != current.weights or folder != _folder_of(other):
            remove_if_unused(folder)
