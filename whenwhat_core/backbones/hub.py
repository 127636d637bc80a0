"""PretrainedFiles files, from a folder or by their name on the Hugging Face hub."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket

logger = logging.getLogger(__name__)

# The one backbone that has no files.
DEMO_BACKBONE = "demo"


def is_hub_name(name: str) -> bool:
    """Whether it has the form owner/name, and nothing suggests that a local path was meant."""
    match = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", name)
    is_file = name.endswith((".txt", ".vec", ".zip", ".pth", ".pt", ".bin", ".h5", ".hdf5"))
    return bool(match and not is_file and not Path(match[1]).exists())


def canonical(name: str) -> str:
    """A backbone's name in a form that holds from any working folder."""
    keep = name in ("", DEMO_BACKBONE) or is_hub_name(name) or in_bucket(name)
    return name if keep else str(Path(name).expanduser().resolve())


def fetch(name: str, files: Sequence[str]) -> Path:
    """A folder with those of the files that exist. Downloads only if the first is absent."""
    if not is_hub_name(name):
        if not (folder := Path(name).expanduser()).is_dir():
            raise InputError(
                f"{name} is neither a folder nor a hub name such as microsoft/resnet-50."
            )
        return folder

    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, files[0]), str):
        return Path(cached).parent
    logger.info("Downloading %s from the Hugging Face hub.", name)
    try:
        # The first file comes last, so that its presence vouches for the others.
        for patterns in filter(None, (files[1:], files[:1])):
            snapshot = huggingface_hub.snapshot_download(name, allow_patterns=list(patterns))
    except (OSError, ValueError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{name} is no folder here, and could not be downloaded: {cause}"
        ) from None
    return Path(snapshot)


def weights_id(name: str) -> str:
    """Identifies a backbone's exact weights and preprocessing, wherever its files are."""
    if name == DEMO_BACKBONE:
        return name
    files = ("model.safetensors", "config.json", "preprocessor_config.json", "tokenizer.json")
    folder, total = fetch(name, files), hashlib.sha256()
    for path in (folder / file for file in files):
        if path.exists():
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:24]
