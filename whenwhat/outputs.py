"""The one guard on what commands write: only a file of ours that nobody has changed is replaced."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from input_pipeline.config import as_paths
from whenwhat_core.errors import InputError
from whenwhat_core.io.catalogue import catalogue
from whenwhat_core.io.files import Content, check_writable, has_json_keys, is_stream, write_output
from whenwhat_core.io.hashes import sha256
from whenwhat_core.io.paths import absolute, as_path, is_absolute, parents, real, same_file
from whenwhat_core.runs.folder import RunFolder


def check_output(
    out: Path, inputs: Iterable[Path] = (), *, runs: Iterable[str | Path] = ()
) -> None:
    """Refuses a path that cannot be written, or where writing would lose anyone's work.

    A command calls it before any work. Even a file that we wrote is kept if it has since become
    one of the command's `inputs`, or data that the settings of its `runs` name.
    """
    check_writable(out)
    for path in dict.fromkeys([as_path(absolute(out)), real(out)]):
        if run := _run_with_part(path):
            raise InputError(
                f"Writing {out} would overwrite part of the run in {run.folder}. Choose another "
                "name."
            )
    if is_stream(out) or not out.exists():
        return
    data = (path for run in map(RunFolder, runs) if _is_run(run) for path in _data_of(run))
    for file in (*inputs, *data):
        if same_file(out, file):
            raise InputError(
                f"Writing {out} would overwrite {file}, which this command or its run needs. "
                "Choose another name."
            )
    if not _is_empty(out) and not _is_as_we_wrote_it(out):
        raise InputError(
            f"Writing {out} would overwrite a file that whenwhat did not write, or that has been "
            "changed since. Choose another name, or delete that file."
        )


def write_result(out: Path, content: Content) -> None:
    """Checks again, since the file may have been edited while the command ran."""
    check_output(out)
    write_output(out, content)
    if not is_stream(out):
        # Without the record, the file is only kept from being replaced.
        with contextlib.suppress(OSError), catalogue(write=True) as database:
            database.execute("REPLACE INTO outputs VALUES (?, ?)", _identity(out))


def _identity(file: Path) -> tuple[bytes, str]:
    return os.fsencode(str(real(file))), sha256(file)


def _is_empty(file: Path) -> bool:
    with file.open("rb") as opened:
        return not opened.read(1)


def _is_as_we_wrote_it(file: Path) -> bool:
    with catalogue() as database:
        query = "SELECT path, hash FROM outputs WHERE path = ?"
        written = database.execute(query, [os.fsencode(str(real(file)))]).fetchone()
    return written is not None and written == _identity(file)


def _is_run(run: RunFolder) -> bool:
    return has_json_keys(run.manifest_file, "format", "config")


def _parts(run: RunFolder) -> list[Path]:
    """The files and folders directly in a run's folder that are the run's, or will be."""
    own = [path for path in vars(run).values() if isinstance(path, os.PathLike)]
    names = {Path(path).parts[len(Path(run.folder).parts)] for path in own if path != run.folder}
    if not (run.demo_data / "generated.json").exists():  # then a folder of that name is the user's
        names.remove(run.demo_data.name)
    return [run.folder / name for name in (*names, ".lock", ".lease")]


def _run_with_part(path: Path) -> RunFolder | None:
    """The run of which the path is a part, or lies in one."""
    for part, folder in zip([path, *parents(path)], parents(path), strict=False):
        if _is_run(run := RunFolder(folder)) and part in _parts(run):
            return run
    return None


def _data_of(run: RunFolder) -> Iterator[Path]:
    """Every path among the run's data settings, where all paths are absolute."""
    for value in run.read_manifest().config.get("data", {}).values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and is_absolute(text):
                yield from as_paths((text,))
