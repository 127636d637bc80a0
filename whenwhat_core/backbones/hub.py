"""The names of pretrained models: a folder, or a repository on the Hugging Face hub."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from whenwhat_core.errors import InputError, first_few
from whenwhat_core.io.paths import local_path

# The one backbone that has no files.
DEMO_BACKBONE = "demo"
SPEECH_MODEL = "openai/whisper-base"  # the default
# After a backbone's name, this asks for features that are several times faster and nearly the same.
FAST = ":fast"


def fast(name: str) -> str:
    return name if name == DEMO_BACKBONE else name.removesuffix(FAST) + FAST


class Repository(Protocol):
    """A model's files, by their paths within it."""

    def find(self, *alternatives: str) -> Path | None:
        """One of these files, or None if there is none."""

    def get(self, files: Sequence[str]) -> list[Path]:
        """All of these files."""

    def converted(self) -> "Repository | None":
        """Where its PyTorch weights are published as safetensors, if anywhere."""


@dataclasses.dataclass(frozen=True)
class LocalRepository:
    folder: Path

    def find(self, *alternatives: str) -> Path | None:
        return next(filter(Path.is_file, (self.folder / file for file in alternatives)), None)

    def get(self, files: Sequence[str]) -> list[Path]:
        if absent := [file for file in files if not self.find(file)]:
            raise InputError(f"{self.folder} has no {first_few(absent)}.")
        return [self.folder / file for file in files]

    def converted(self) -> None:
        return None


def is_hub_name(name: str) -> bool:
    """Whether it has the form owner/name, and nothing suggests that a local path was meant."""
    match = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", name.removesuffix(FAST))
    is_file = name.endswith((".txt", ".vec", ".zip", ".pth", ".pt", ".bin", ".h5", ".hdf5"))
    return bool(match and not is_file and not Path(match[1]).exists())


def canonical(name: str) -> str:
    """A backbone's name in a form that does not depend on the working folder."""
    if name.endswith(FAST):
        return fast(canonical(name.removesuffix(FAST)))
    keep = name in ("", DEMO_BACKBONE) or is_hub_name(name) or not local_path(name)
    return name if keep else str(Path(name).expanduser().resolve())


def open_repository(name: str) -> Repository:
    if is_hub_name(name):
        from whenwhat_core.backbones.download import HubRepository

        return HubRepository(name)
    if not (folder := Path(name).expanduser()).is_dir():
        raise InputError(f"{name} is neither a folder nor a hub name such as microsoft/resnet-50.")
    return LocalRepository(folder)
