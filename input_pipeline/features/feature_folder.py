"""Bringing a folder of features up to date with its videos: the work of `extract --out`.

The features come from the cache. Each folder lists the files that `extract` wrote there, with the
videos that they came from, so that it can be resumed on another machine.

Many hosts each take a share of the videos. The leader holds the folder, and tidies it at the end.
"""

import contextlib
import dataclasses
import logging
import os
import posixpath
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock
import jax
import msgspec

from input_pipeline.features.extracted import ExtractedSource, content_ids
from input_pipeline.features.recipe import RECIPE_FILE, Extraction
from input_pipeline.video.finding import walk_library
from whenwhat_core.devices import hosts
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, replace_file, write_json, writing
from whenwhat_core.io.paths import name_as_text

logger = logging.getLogger(__name__)

SOURCES_FILE = "whenwhat-sources.jsonl"
# Holds the lock and unfinished files, so that their names cannot be those of a user's files.
WORK_FOLDER = ".whenwhat"


class _Origin(msgspec.Struct, frozen=True):
    """A line of the sources file."""

    file: str  # the name of a .npy file beside it
    checksum: str  # the id of that file's content
    video: str  # where the video was
    content: str  # the id of the video's content; empty if that is not known


class _Outcome(msgspec.Struct):
    """What became of one host's videos."""

    origins: dict[str, _Origin | None]  # None where the folder has no file of ours
    current: list[str]  # those whose features are up to date
    errors: list[bytes]  # since a file's name need not be UTF-8


def extract_to_folder(
    videos: Mapping[str, Path], extraction: Extraction, out: Path
) -> list[InputError]:
    """Writes NAME.npy for each video whose features are not there. Returns the videos' errors.

    Of many hosts, all must call it, and the leader gets the errors of all.
    """
    extraction = extraction.with_weights()
    if begun := _own_recipe(out):  # all of a folder's rows have one width
        extraction = dataclasses.replace(extraction, word_columns=begun.word_columns)
    folders = sorted({out} | {(out / name).parent for name in videos})
    with _holding(out, folders, extraction) if hosts.is_leader() else contextlib.nullcontext():
        hosts.wait_for_all()
        if not (out / WORK_FOLDER).is_dir():
            raise InputError(f"{out} must be one folder that all hosts see.")
        update = _Update(videos, extraction, out)
        outcome = update.run()
        if not hosts.is_leader():
            _outcome_file(out, jax.process_index()).write_bytes(msgspec.msgpack.encode(outcome))
        hosts.wait_for_all()
        errors = update.finish([outcome, *_other_outcomes(out)]) if hosts.is_leader() else []
        hosts.wait_for_all()
        return errors


@contextlib.contextmanager
def _holding(out: Path, folders: list[Path], extraction: Extraction) -> Iterator[None]:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the features.")
    _check_folders(folders, extraction)  # before anything is written
    (out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / WORK_FOLDER / "lock"):
        _check_folders(folders, extraction)  # another process may have held the lock
        for unfinished in (out / WORK_FOLDER).glob("partial*"):
            unfinished.unlink(missing_ok=True)
        _list_unlisted_files(out)
        yield


def _outcome_file(out: Path, host: int) -> Path:
    return out / WORK_FOLDER / f"partial-{host}.msgpack"


def _other_outcomes(out: Path) -> Iterator[_Outcome]:
    """Their errors are logged, as only the leader prints."""
    for host in range(1, jax.process_count()):
        if not (file := _outcome_file(out, host)).exists():
            raise InputError(f"{out} must be one folder that all hosts see.")
        outcome = msgspec.msgpack.decode(file.read_bytes(), type=_Outcome)
        file.unlink()
        for error in outcome.errors:
            logger.warning("%s", os.fsdecode(error))
        yield outcome


def _own_share(videos: Mapping[str, Path]) -> dict[str, Path]:
    """They are dealt in the order of their sizes, so that each host has about as much to do."""

    def size(name: str) -> int:
        with contextlib.suppress(OSError):  # reading the video reports it
            return videos[name].stat().st_size
        return 0

    own = set(sorted(sorted(videos), key=size)[jax.process_index() :: jax.process_count()])
    return {name: video for name, video in videos.items() if name in own}


def _own_recipe(folder: Path) -> Extraction | None:
    """Refuses a recipe file that is not just as `extract` writes them, as it may be replaced."""
    path, fields = folder / RECIPE_FILE, {field.name for field in dataclasses.fields(Extraction)}
    with contextlib.suppress(InputError):
        if not path.exists() or read_json(path, dict).keys() <= fields:
            return Extraction.beside(folder)
    raise InputError(f"{path} is not as `extract` writes it. Choose another folder.")


def _check_folders(folders: list[Path], extraction: Extraction) -> None:
    """Refuses folders that hold features of another kind, or a recipe file that is not ours."""
    for folder in folders:
        existing = _own_recipe(folder)
        if existing and not existing.matches(extraction):
            made = f"of {existing}, not of {extraction}"
        elif not existing and (taken := next(folder.glob("*.npy"), None)):
            made = f"such as {taken.name}"
        else:
            continue
        raise InputError(f"{folder} holds other features, {made}. Choose another folder.")


def _list_unlisted_files(out: Path) -> None:
    """Migrates a folder of format 1, which names neither its weights nor its videos."""
    recipe = Extraction.beside(out)
    if not recipe or recipe.weights or (out / SOURCES_FILE).exists():
        return
    files = sorted(out.glob("*.npy"))
    weights = Path(recipe.backbone).glob("*.safetensors")
    changed = max((file.stat().st_mtime_ns for file in weights), default=0)
    if any(file.stat().st_mtime_ns < changed for file in files):
        raise InputError(
            f"{out} holds features that other weights of {recipe.backbone} may have made. Choose "
            "another folder."
        )
    files = [file.rename(out / name_as_text(file.name)) for file in files]
    origins = (_Origin(file.name, str(own), "", "") for file, own in content_ids(files).items())
    replace_file(out / SOURCES_FILE, msgspec.json.Encoder().encode_lines(origins))


def _read_origins(out: Path) -> dict[str, _Origin]:
    """By the videos' names, for the files that still are as `extract` wrote them."""
    listed = defaultdict[Path, list[_Origin]](list)
    for _, folder, names in walk_library(out):
        lines = (folder / SOURCES_FILE).read_bytes().splitlines() if SOURCES_FILE in names else []
        for line in lines:
            with contextlib.suppress(msgspec.DecodeError):  # a line that a crash cut off
                origin = msgspec.json.decode(line, type=_Origin)
                listed[folder / origin.file].append(origin)
    return {
        file.relative_to(out).with_suffix("").as_posix(): origin
        for file, checksum in content_ids([*listed]).items()
        for origin in listed[file]
        if origin.checksum == checksum and file.is_relative_to(out) and "/" not in origin.file
    }


class _Update:
    """One host's run of `extract`. It changes only the files that it knows as its own."""

    def __init__(self, videos: Mapping[str, Path], extraction: Extraction, out: Path) -> None:
        self._videos, self._extraction, self._out = videos, extraction, out
        self._own = own = _own_share(videos)
        self._source = ExtractedSource(out, own, extraction)
        self._contents = dict(zip(own, self._source.versions([*own]), strict=True))
        self._origins = _read_origins(out)
        self._staged = out / WORK_FOLDER / f"partial-{uuid.uuid4().hex}.npy"
        self._folders = {self._file(name).parent for name in self._origins}

    def _file(self, name: str) -> Path:
        return self._out / f"{name}.npy"

    def _is_current(self, name: str) -> bool:
        if not (origin := self._origins.get(name)) or not self._contents[name]:
            return False
        if origin.content:
            return origin.content == self._contents[name]
        return self._videos[name].stat().st_mtime_ns <= self._file(name).stat().st_mtime_ns

    def run(self) -> _Outcome:
        errors, wanted = [], []
        for name, video in self._own.items():
            file = self._file(name)
            if self._is_current(name):
                self._origins[name] = self._origin(name, self._origins[name].checksum)
            elif name in self._origins or not (file.exists() or file.is_symlink()):
                wanted.append(name)
            else:
                errors.append(
                    InputError(
                        f"{file} was not written by `extract`, so it is left as it is. Move it "
                        f"away to extract {video}."
                    )
                )
                logger.warning("%s", errors[-1])
        self._offer_to_cache(wanted)
        hosts.wait_for_all()  # no file changes while another host is reading it
        for name, error in self._source.make(wanted):
            if not error:
                self._put(name)
                self._source.let_go()
            elif self._contents[name]:  # what is there is of another video
                self._remove(name)
            errors += [error] if error else []
        return _Outcome(
            origins={name: self._origins.get(name) for name in self._own},
            current=[*filter(self._is_current, self._own)],
            errors=[os.fsencode(str(error)) for error in errors],
        )

    def finish(self, outcomes: list[_Outcome]) -> list[InputError]:
        """Tidies the folder once every host has run, and returns their errors."""
        origins = {name: origin for each in outcomes for name, origin in each.origins.items()}
        if origins.keys() != self._videos.keys():
            raise InputError("The hosts do not see the same videos. Give all the same folder.")
        self._origins = {name: o for name, o in (self._origins | origins).items() if o}
        self._folders |= {self._file(name).parent for name in self._origins}
        self._remove_renamed([name for each in outcomes for name in each.current])
        self._save()
        return [InputError(os.fsdecode(error)) for each in outcomes for error in each.errors]

    def _offer_to_cache(self, wanted: list[str]) -> None:
        """So that a moved, renamed or copied video gets the features that its content has here."""
        here = {origin.content: self._file(name) for name, origin in self._origins.items()}
        for name in wanted:
            file = here.get(self._contents[name]) if self._contents[name] else None
            recipe = Extraction.beside(file.parent) if file else None
            if file and recipe and recipe.matches(self._extraction):
                with file.open("rb") as content:
                    replace_file(self._source.file(name), content)

    def _origin(self, name: str, checksum: str) -> _Origin:
        video = name_as_text(str(self._videos[name].absolute()))
        return _Origin(self._file(name).name, checksum, video, self._contents[name])

    def _put(self, name: str) -> None:
        """Its line is added first, so that after a crash the old file or the new is known."""
        shutil.copyfile(self._source.file(name), self._staged)
        folder = self._file(name).parent
        self._label(folder)
        self._origins[name] = self._origin(name, str(content_ids([self._staged])[self._staged]))
        # On a network file system, two hosts' appends may overwrite each other.
        lock = filelock.FileLock(self._out / WORK_FOLDER / "sources.lock")
        with lock, writing(folder / SOURCES_FILE), (folder / SOURCES_FILE).open("ab") as sources:
            sources.write(b"\n" + msgspec.json.encode(self._origins[name]))
        shutil.move(self._staged, self._file(name))

    def _label(self, folder: Path) -> None:
        """Gives the folder, and the top one, the recipe file."""
        for each in {self._out, folder}:
            if Extraction.beside(each) != self._extraction:
                write_json(each / RECIPE_FILE, self._extraction)

    def _remove(self, name: str) -> None:
        if self._origins.pop(name, None):
            self._file(name).unlink(missing_ok=True)

    def _remove_renamed(self, current: list[str]) -> None:
        """Removes the features under a video's earlier name, now that they have its new one."""
        now_called = {self._origins[name].content: name for name in current}
        for name, origin in list(self._origins.items()):
            new = now_called.get(origin.content)
            if new is None or name in self._videos:
                continue
            # If the video was named from another folder, the old name may still be in use there.
            top = self._videos[new].absolute().parents[new.count("/")]
            was_here = Path(origin.video).parent == (top / name).parent
            only_ending = name == posixpath.splitext(new)[0] or new == posixpath.splitext(name)[0]
            if was_here and (only_ending or not Path(origin.video).exists()):
                self._remove(name)

    def _save(self) -> None:
        """Writes the sources files again without the lines that no longer hold."""
        by_folder: dict[Path, list[_Origin]] = {folder: [] for folder in self._folders}
        for name, origin in sorted(self._origins.items()):
            by_folder[self._file(name).parent].append(origin)
        for folder, origins in by_folder.items():
            replace_file(folder / SOURCES_FILE, msgspec.json.Encoder().encode_lines(origins))
        for folder in {self._file(name).parent for name in self._videos if name in self._origins}:
            self._label(folder)
