"""Features that version 0.1 extracted: in one flat folder, with no record of videos or weights.

Such a file is kept once a sample of its rows, computed again, shows that it is still right.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from input_pipeline.features.origin import Extraction
from input_pipeline.video.decoding import count_rows
from input_pipeline.video.extraction import extractor
from input_pipeline.video.ledger import Ledger
from input_pipeline.video.listing import as_text
from input_pipeline.video.timeline import duration_of
from whenwhat_core.backbones.hub import DEMO_BACKBONE
from whenwhat_core.errors import InputError, first_few

logger = logging.getLogger(__name__)

SAMPLED_ROWS = 8
# The relative error that is put down to another device's precision, such as bfloat16.
TOLERANCE = 0.02


def take_over(
    ledger: Ledger, videos: Mapping[str, Path], contents: Mapping[str, str], extraction: Extraction
) -> list[str]:
    """Enters the old files in the ledger, each with its video's content if it is right for that.

    Returns the old names that the videos' paths replace: `clip`, where it is now `2023/clip`.
    """
    recipe = Extraction.beside(ledger.root)
    unlisted = _unlisted(ledger, extraction) if recipe and not recipe.weights else []
    unchecked = unlisted + [name for name, entry in ledger.entries.items() if not entry.content]
    by_stem = defaultdict[str, list[str]](list)
    for name in contents:
        by_stem[as_text(videos[name].stem)].append(name)
    if claimed := [old for old in unchecked if old in by_stem]:
        logger.info("Checking %d files that an earlier version extracted.", len(claimed))
    verdicts = {
        (old, name): _is_right(ledger.file(old), videos[name], extraction)
        for old in tqdm(claimed, unit="video", leave=False, disable=None, delay=2)
        for name in by_stem[old]
    }
    others = [old for old in unlisted if old not in by_stem]
    if others and not any(verdicts.values()) and extraction.backbone != DEMO_BACKBONE:
        _check_weights(ledger, others, extraction, rows_differ=False in verdicts.values())

    for old in unlisted:
        ledger.add(old, ledger.file(old), None, "")
    for (old, name), is_right in verdicts.items():
        if is_right:
            ledger.add(old, ledger.file(old), videos[name], contents[name])
    return [old for old in claimed if old not in videos]


def _unlisted(ledger: Ledger, extraction: Extraction) -> list[str]:
    """The names of the files that have the form in which `extract` writes, and no record."""
    names = []
    for file in sorted(ledger.root.glob("*.npy")):
        name = as_text(file.stem)
        if name in ledger.entries or name in ledger.overwritten or (rows := _mapped(file)) is None:
            continue
        if rows.shape[1:] == extractor(extraction.backbone).row_shape:
            if not ledger.file(name).exists():  # its name is not UTF-8
                file.rename(ledger.file(name))
            names.append(name)
    return names


def _mapped(file: Path) -> np.ndarray | None:
    try:
        rows = None if file.is_symlink() else np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OSError):
        return None
    return rows if isinstance(rows, np.ndarray) and rows.dtype == "<f4" else None


def _is_right(file: Path, video: Path, extraction: Extraction) -> bool | None:
    """Whether the sampled rows agree. None if the video is newer or of another length."""
    stored = _mapped(file)
    # A file that was copied over the video may carry an old date, but its status changed then.
    if stored is None or file.stat().st_mtime_ns < video.stat().st_ctime_ns:
        return None
    try:
        if len(stored) != count_rows(duration_of(video), extraction.step):
            return None
        rows = np.unique(np.linspace(0, len(stored) - 1, SAMPLED_ROWS).astype(int))
        fresh = extractor(extraction.backbone).features(video, extraction.step, rows.tolist())
    except InputError:  # which extraction will report
        return None
    error = np.linalg.norm((stored[rows] - fresh).reshape(len(rows), -1), axis=1)
    return bool((error <= TOLERANCE * np.linalg.norm(fresh.reshape(len(rows), -1), axis=1)).all())


def _check_weights(
    ledger: Ledger, names: list[str], extraction: Extraction, *, rows_differ: bool
) -> None:
    """For files whose videos are not at hand, when no other file vouches for the weights."""
    weights = Path(extraction.backbone).glob("*.safetensors")
    written = max((file.stat().st_mtime_ns for file in weights), default=0)
    if rows_differ or any(ledger.file(name).stat().st_mtime_ns < written for name in names):
        raise InputError(
            f"{ledger.root} holds features that other weights of {extraction.backbone} may have "
            f"made: {first_few(names)}. Extract their videos too, or choose another folder."
        )
    logger.warning(
        "%s does not record which weights made %s. They are taken to be those that %s has now.",
        *(ledger.root, first_few(names), extraction.backbone),
    )
