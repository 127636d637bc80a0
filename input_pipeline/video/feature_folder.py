"""Bringing a folder of features up to date with its videos: the work of `extract --out`."""

import contextlib
import dataclasses
import logging
import posixpath
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import filelock

from input_pipeline.features.origin import RECIPE_FILE, Extraction
from input_pipeline.video.content import ContentIds, content_ids, identify
from input_pipeline.video.extraction import extract_each
from input_pipeline.video.ledger import Ledger
from input_pipeline.video.listing import as_text
from input_pipeline.video.unrecorded import take_over
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, write_json

logger = logging.getLogger(__name__)

# Holds the lock and unfinished files, so that their names cannot be those of a user's files.
WORK_FOLDER = ".whenwhat"


def extract_to_folder(
    videos: Mapping[str, Path], extraction: Extraction, out: Path
) -> list[InputError]:
    """Writes NAME.npy for each video whose features are not there. Returns the videos' errors."""
    extraction = extraction.with_weights()
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the features.")
    folders = sorted({out} | {(out / name).parent for name in videos})
    _check_folders(folders, extraction)  # before anything is written
    (out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / WORK_FOLDER / "lock"), content_ids() as ids:
        _check_folders(folders, extraction)  # another process may have held the lock
        return _Update(videos, extraction, out, ids).run()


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


class _Update:
    """One run of `extract`. It changes only the files that the ledger knows as its own."""

    def __init__(
        self, videos: Mapping[str, Path], extraction: Extraction, out: Path, ids: ContentIds
    ) -> None:
        self._videos, self._extraction, self._out, self._ids = videos, extraction, out, ids
        self._ledger = Ledger(out)
        self._scratch = out / WORK_FOLDER / "partial"
        self._labelled: set[Path] = set()
        self._contents, self._errors = identify(videos, ids)

    def run(self) -> list[InputError]:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        try:
            replaced = take_over(self._ledger, self._videos, self._contents, self._extraction)
            wanted = self._names_to_write()
            self._copy_known(wanted)
            for name in replaced:
                self._ledger.remove(name)
            self._extract(wanted)
            self._remove_renamed()
            for folder in {self._ledger.file(name).parent for name in self._current()}:
                self._label(folder)
            self._ledger.save()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return self._errors

    def _current(self) -> list[str]:
        """The names whose features are there, and of the right content."""
        entries = self._ledger.entries
        return [n for n, c in self._contents.items() if n in entries and entries[n].content == c]

    def _names_to_write(self) -> dict[str, list[str]]:
        """The names that lack their features, by content."""
        wanted, current = defaultdict[str, list[str]](list), set(self._current())
        for name, content in self._contents.items():
            file = self._ledger.file(name)
            if name not in self._ledger.entries and (file.exists() or file.is_symlink()):
                error = InputError(
                    f"{file} was not written by `extract`, so it is left as it is. Move it away "
                    f"to extract {self._videos[name]}."
                )
                logger.warning("%s", error)
                self._errors.append(error)
            elif name not in current:
                wanted[content].append(name)
        return wanted

    def _copy_known(self, wanted: dict[str, list[str]]) -> None:
        """Serves moved, renamed and copied videos from the features that their content has."""
        known = {
            entry.content: self._ledger.file(name)
            for name, entry in self._ledger.entries.items()
            if entry.content in wanted and self._is_of_this_kind(self._ledger.file(name).parent)
        }
        for content, file in known.items():  # all are copied first, since names may have swapped
            shutil.copyfile(file, self._scratch / content)
        for content in known:
            self._put(self._scratch / content, wanted.pop(content))

    def _is_of_this_kind(self, folder: Path) -> bool:
        existing = Extraction.beside(folder)
        return existing is not None and existing.matches(self._extraction)

    def _extract(self, wanted: dict[str, list[str]]) -> None:
        if not wanted:
            return
        for names in wanted.values():
            for name in names:  # what is there is of another video, and must not outlive a failure
                self._ledger.remove(name)
        count, backbone = sum(map(len, wanted.values())), self._extraction.backbone
        logger.info("Extracting %d of %d videos with %s.", count, len(self._videos), backbone)
        todo = {content: self._videos[names[0]] for content, names in wanted.items()}
        features = self._scratch / "features"
        for content, error in extract_each(todo, self._extraction, self._ids, features):
            if not error:
                self._put(features, wanted[content])
                continue
            self._errors += [error] * len(wanted[content])
            for name in wanted[content][1:]:
                logger.warning("%s is a copy of %s.", self._videos[name], todo[content])

    def _put(self, features: Path, names: list[str]) -> None:
        """Makes a finished file in the scratch folder the features of each of the names."""
        for name in names:
            staged, target = self._scratch / "staged", self._ledger.file(name)
            (shutil.move if name == names[-1] else shutil.copyfile)(features, staged)
            self._label(target.parent)
            self._ledger.add(name, staged, self._videos[name], self._contents[name])
            shutil.move(staged, target)

    def _label(self, folder: Path) -> None:
        """Gives the folder, and the top one, the recipe file."""
        for each in {self._out, folder} - self._labelled:
            self._labelled.add(each)
            if Extraction.beside(each) != self._extraction:
                write_json(each / RECIPE_FILE, self._extraction)

    def _remove_renamed(self) -> None:
        """Removes the features under a video's earlier name, now that they have its new one."""
        entries, current = self._ledger.entries, self._current()
        now_called = {entries[name].content: name for name in current}
        for name, entry in list(entries.items()):
            new = now_called.get(entry.content)
            if new is None or name in self._videos:
                continue
            # If the video was named from another folder, the old name may still be in use there.
            top = self._videos[new].absolute().parents[new.count("/")]
            was_here = Path(entry.video).parent == (top / name).parent
            only_ending = name == posixpath.splitext(new)[0] or new == posixpath.splitext(name)[0]
            if was_here and (only_ending or not Path(entry.video).exists()):
                self._ledger.remove(name)
        for name in current:
            place = as_text(str(self._videos[name].absolute()))
            entries[name] = dataclasses.replace(entries[name], video=place)
