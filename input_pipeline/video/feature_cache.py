"""The cache of extracted features: `extracted/RECIPE/CONTENT.npy` in the cache folder.

RECIPE stands for the backbone's weights and the step, and CONTENT for the video's bytes. So a
video is extracted once, whatever it is called and whichever run or search asks for it.
"""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from input_pipeline.features.origin import RECIPE_FILE, Extraction
from input_pipeline.video.content import ContentIds, content_ids, identify
from input_pipeline.video.extraction import extract_each
from input_pipeline.video.listing import as_text
from input_pipeline.video.progress import Report
from whenwhat_core.errors import InputError
from whenwhat_core.io.cache import EXTRACTED, Lease, remove_if_unused
from whenwhat_core.io.files import digest, write_json

logger = logging.getLogger(__name__)

# Raise it when a change to decoding changes features, so that they are extracted again.
CACHE_VERSION = 1


def _folder_of(extraction: Extraction) -> Path:
    return EXTRACTED.folder / f"{CACHE_VERSION}-{digest(extraction.weights, extraction.step)}"


def cached_each(
    folder: Path, videos: Mapping[str, Path], extraction: Extraction, report: Report | None = None
) -> Iterator[tuple[str, Path | InputError]]:
    """The .npy file or the error of each of the folder's videos, by name, as soon as it is there.

    Extracts those that the cache lacks, and removes the features that this supersedes.
    """
    extraction = extraction.with_weights()
    out = _folder_of(extraction)
    with contextlib.ExitStack() as stack:
        stack.callback(Lease(out).release)
        ids = stack.enter_context(content_ids())
        if Extraction.beside(out) != extraction:
            write_json(out / RECIPE_FILE, extraction)
        contents, errors = identify(videos, ids)
        yield from zip([name for name in videos if name not in contents], errors, strict=True)
        names = defaultdict[str, list[str]](list)
        for name, content in contents.items():
            names[content].append(name)

        # Hosts that start on the same videos wait for each other. Other work goes on beside them.
        job = out / digest(sorted(names))
        stack.enter_context(filelock.FileLock(job.with_suffix(".lock")))
        todo = {c: videos[own[0]] for c, own in names.items() if not (out / f"{c}.npy").exists()}
        yield from ((n, out / f"{c}.npy") for n, c in contents.items() if c not in todo)
        if todo:
            logger.info(
                "Extracting %d of %d videos with %s.", len(todo), len(videos), extraction.backbone
            )
            scratch = job.with_suffix(".partial")
            for content, error in extract_each(todo, extraction, ids, scratch, report):
                result = error or scratch.replace(out / f"{content}.npy")
                yield from ((name, result) for name in names[content])
        _remove_superseded(folder, extraction, ids)
    for lock in out.glob("*.lock"):  # what this job left, and killed ones
        if remove_if_unused(lock):
            lock.with_suffix(".partial").unlink(missing_ok=True)


def cached_features(
    folder: Path, videos: Mapping[str, Path], extraction: Extraction
) -> tuple[dict[str, Path], list[InputError]]:
    """All of `cached_each`: the files by name, in the videos' order, and the errors."""
    results = dict(cached_each(folder, videos, extraction))
    files = {name: file for name in videos if isinstance(file := results[name], Path)}
    return files, [each for each in results.values() if isinstance(each, InputError)]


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
