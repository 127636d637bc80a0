"""The check that a command makes, before any work, of each file that it is about to write."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from input_pipeline.annotations.boundaries import per_field_files
from input_pipeline.annotations.sentences import charades_duration_files
from input_pipeline.annotations.source import split_part
from input_pipeline.config import as_paths
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import has_json_keys
from whenwhat_core.io.paths import in_bucket, real
from whenwhat_core.runs.folder import RunFolder

# What commands write. None of these is read from a folder of features, videos or weights.
_RESULT_SUFFIXES = (".csv", ".jsonl", ".pdf", ".png", ".svg", ".zip")


def check_output(
    out: Path, inputs: Iterable[Path] = (), *, runs: Iterable[str | Path] = ()
) -> None:
    """Refuses a path that cannot be written, or whose loss would harm a run or the command's data.

    That is a part of any run, one of `inputs`, or any data that the settings of `runs` name, by
    whatever link it is reached. Other files are the user's to replace, also in a run's folder.
    """
    _check_writable(out)
    for path in dict.fromkeys([_located(out), real(out)]):
        if run := _run_with_part(path):
            raise InputError(
                f"Writing {out} would overwrite part of the run in {run.folder}. Choose another "
                "name."
            )
    if not out.is_file():  # a new file, a pipe or a device
        return
    folders = [run for run in map(RunFolder, runs) if _is_run(run)]
    data = [path for run in folders for path in _data_of(run)]
    parts = (file for run in folders for part in _parts(run) for file in _files_in(part))
    for file in itertools.chain(_files_read([*inputs, *data]), parts):
        if _same_file(out, file):
            raise InputError(
                f"Writing {out} would overwrite {file}, which this command or its run needs. "
                "Choose another name."
            )


def _check_writable(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file to write.")
    if in_bucket(out):
        return
    if out.exists() and not os.access(out, os.W_OK):
        raise InputError(f"{out} is read-only.")
    if not out.exists():
        folder = next(parent for parent in real(out).parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{out} cannot be written, since {folder} is no writable folder.")


def _located(path: Path) -> Path:
    """With no link followed: a run's own part may be a link to elsewhere."""
    return path if in_bucket(path) else Path(os.path.abspath(path))  # noqa: PTH100


def _same_file(a: Path, b: Path) -> bool:
    if in_bucket(a) or in_bucket(b):
        return str(a) == str(b)
    return b.exists() and a.samefile(b)


def _is_run(run: RunFolder) -> bool:
    return has_json_keys(run.manifest_file, "format", "config")


def _parts(run: RunFolder) -> list[Path]:
    """The files and folders directly in a run's folder that are the run's, or will be."""
    own = [path for path in vars(run).values() if isinstance(path, os.PathLike)]
    names = {Path(path).parts[len(Path(run.folder).parts)] for path in own if path != run.folder}
    if (run.folder / "data" / "generated.json").exists():  # the demo world
        names.add("data")
    return [run.folder / name for name in (*names, ".lock", ".lease")]


def _run_with_part(path: Path) -> RunFolder | None:
    """The run of which the path is a part, or lies in one."""
    for part in (path, *path.parents):
        if in_bucket(path) and not str(part.parent).partition("://")[2]:
            break  # above the bucket
        if _is_run(run := RunFolder(part.parent)) and part in _parts(run):
            return run
    return None


def _data_of(run: RunFolder) -> Iterator[Path]:
    """Every path among the run's data settings, where all paths are absolute."""
    for value in run.read_manifest().config.get("data", {}).values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and (
                Path(text).is_absolute() or text.startswith(("gs://", "s3://"))
            ):
                yield from as_paths((text,))


def _files_read(paths: Iterable[Path]) -> Iterator[Path]:
    """The files that are read for those inputs, with the ones that readers find beside them."""
    for path in paths:
        if path.is_dir():
            yield from (file for file in _files_in(path) if file.suffix not in _RESULT_SUFFIXES)
            continue
        yield (file := split_part(path)[0])
        yield from charades_duration_files(file)
        if file.suffix == ".json":
            yield from per_field_files(file)


def _files_in(path: Path) -> Iterator[Path]:
    """A file itself, or all files under a folder, through links to folders too."""
    pending, seen = [path], set()
    while pending:
        if not (path := pending.pop()).is_dir():
            yield path
        elif (target := real(path)) not in seen:
            seen.add(target)
            pending += path.iterdir() if in_bucket(path) or os.access(path, os.R_OK) else ()
