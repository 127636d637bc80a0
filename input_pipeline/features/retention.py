"""Which prepared stores stay in the cache, so that editing a data set does not make it grow.

A *family* is the stores of one source, prepared in one way. A new store supersedes those of its
family that hold mostly the same videos or sentences. Splits usually share none, so they all stay.
"""

import contextlib
import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from whenwhat_core.io.cache import Kind, Lease, remove_if_unused
from whenwhat_core.io.files import replace_file

# Two stores hold mostly the same if they share more than this part of what either holds.
SAME_SHARE = 0.5
# However little they share, a family keeps only this many stores: the most recently used.
FAMILY_SIZE = 12


@dataclasses.dataclass(frozen=True)
class _Description:
    """Written into a store's folder once it is complete, and touched whenever it is used."""

    members: frozenset[int]  # checksums of its videos' or sentences' names
    replaced: tuple[str, ...] = ()  # the stores that were last removed in its favour

    def resembles(self, other: "_Description") -> bool:
        return len(self.members & other.members) > SAME_SHARE * len(self.members | other.members)


def _file_name(family: str) -> str:
    return f"family-{family}.json"


def _family(kind: Kind, family: str) -> dict[Path, _Description]:
    """Its stores, the most recently used first."""
    found = []
    for file in (entry / _file_name(family) for entry in kind.entries()):
        with contextlib.suppress(OSError, msgspec.DecodeError):  # other families have no such file
            description = msgspec.json.decode(file.read_bytes(), type=_Description)
            found.append((file.stat().st_mtime_ns, file.parent, description))
    return {folder: description for _, folder, description in sorted(found, reverse=True)}


def _make_room(kind: Kind, folder: Path, family: str, new: _Description) -> _Description:
    """Removes the stores that the new one supersedes, and returns it with their names."""
    for entry in kind.entries():  # left by a killed build, or by a version with no descriptions
        if entry.is_dir() and not any(entry.glob(_file_name("*"))):
            remove_if_unused(entry)
    others = _family(kind, family)
    # A store that is needed again after it was replaced was not superseded: it is another split
    # with the same videos, say. From now on both stay.
    is_back = any(folder.name in other.replaced for other in others.values())
    replaced: list[str] = []
    for entry, other in list(others.items()):
        if not is_back and new.resembles(other) and remove_if_unused(entry):
            replaced += [entry.name, *others.pop(entry).replaced]
    for entry in list(others)[FAMILY_SIZE - 1 :]:
        remove_if_unused(entry)
    return dataclasses.replace(new, replaced=tuple(replaced[:FAMILY_SIZE]))


@contextlib.contextmanager
def keeping(kind: Kind, folder: Path, family: str, members: Iterable[str]) -> Iterator[Lease]:
    """Surrounds opening or building a store in `folder`, which stays while the lease lives.

    Superseded stores are removed first, to make room. A store that fails to build is removed too.
    """
    lease, file = Lease(folder), folder / _file_name(family)
    try:
        if file.exists():
            file.touch()
            yield lease
        else:
            checksums = frozenset(zlib.crc32(name.encode(errors="replace")) for name in members)
            description = _make_room(kind, folder, family, _Description(checksums))
            yield lease
            # Another process may be writing the same description for the same store.
            with contextlib.suppress(FileNotFoundError):
                replace_file(file, msgspec.json.encode(description))
    except BaseException:
        lease.release()
        if not file.exists():
            remove_if_unused(folder)
        raise
