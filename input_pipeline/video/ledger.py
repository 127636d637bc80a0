"""The record of the files that `extract` wrote into a folder, and of the videos they came from.

Each folder and subfolder has its own, so that it can be moved or extracted into by itself.
"""

import contextlib
import dataclasses
from collections import defaultdict
from pathlib import Path

import msgspec

from input_pipeline.video.content import hash_of
from input_pipeline.video.listing import as_text, walk
from whenwhat_core.io.files import replace_file, writing

LEDGER_FILE = "whenwhat-sources.jsonl"


@dataclasses.dataclass(frozen=True)
class Entry:
    file: str  # the name of a .npy file beside the ledger
    checksum: str  # of that file
    version: str  # its size and date, which save reading it while they hold
    video: str  # where the video was
    content: str  # the hash of the video; empty if that is not known


def _version(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


class Ledger:
    """Knows the files under `root` that still are as `extract` wrote them, by their names."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.entries: dict[str, Entry] = {}
        self.overwritten: set[str] = set()  # names whose files someone else has written since
        self._prefixes: set[str] = set()  # of the folders that have a ledger
        for prefix, folder, names in walk(root):
            if LEDGER_FILE in names:
                self._prefixes.add(prefix)
                self._load(prefix, folder)

    def file(self, name: str) -> Path:
        return self.root / f"{name}.npy"

    def _load(self, prefix: str, folder: Path) -> None:
        by_file = defaultdict[str, list[Entry]](list)
        for line in (folder / LEDGER_FILE).read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError):  # a line that a crash cut off
                entry = msgspec.json.decode(line, type=Entry)
                by_file[entry.file].insert(0, entry)
        for file in folder.glob("*.npy"):
            if not (entries := by_file.get(file.name)) or not file.is_file():
                continue
            name, version = prefix + file.stem, _version(file)
            found = [entry for entry in entries if entry.version == version]
            if not found or len(entries) > 1:  # it was copied, or a crash left it in doubt
                checksum = hash_of(file)
                found = [entry for entry in entries if entry.checksum == checksum]
            if found:
                self.entries[name] = dataclasses.replace(found[0], version=version)
            else:
                self.overwritten.add(name)

    def add(self, name: str, features: Path, video: Path | None, content: str) -> None:
        """Records features that are, or are about to become, `file(name)`.

        The line is added first, so that after a crash either the old file or the new is known.
        """
        file, place = self.file(name), as_text(str(video.absolute())) if video else ""
        entry = Entry(file.name, hash_of(features), _version(features), place, content)
        with writing(file.parent / LEDGER_FILE), (file.parent / LEDGER_FILE).open("ab") as ledger:
            ledger.write(b"\n" + msgspec.json.encode(entry))
        self.entries[name] = entry
        self._prefixes.add(name[: name.rfind("/") + 1])

    def remove(self, name: str) -> None:
        """Deletes the file, if it is one of ours."""
        if self.entries.pop(name, None):
            self.file(name).unlink(missing_ok=True)

    def save(self) -> None:
        """Writes the ledgers again without the lines that no longer hold."""
        by_prefix: dict[str, list[Entry]] = {prefix: [] for prefix in self._prefixes}
        for name, entry in sorted(self.entries.items()):
            by_prefix[name[: name.rfind("/") + 1]].append(entry)
        for prefix, entries in by_prefix.items():
            path = self.root / prefix / LEDGER_FILE
            if (content := msgspec.json.Encoder().encode_lines(entries)) != path.read_bytes():
                replace_file(path, content)
