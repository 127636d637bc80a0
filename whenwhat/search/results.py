"""The moments that a search found, as a file of results, as clips or as an edit."""

import importlib.util
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import regex
from tqdm import tqdm

from input_pipeline.video.ids import with_ending
from whenwhat.outputs import check_output, write_result
from whenwhat.timed_files import Cut, TimedRecord, clock_time, is_track, write_timed
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import replace_file
from whenwhat_core.io.paths import absolute

if TYPE_CHECKING:
    from whenwhat.search.library import Result

_COLUMNS = ("video", "start", "end", "sentence", "score", "subtitle", "path", "peak", "strength")
_NAME_BYTES = 80  # for a sentence, and for a video's name, in a clip's

# An edit is moments end to end: as a timeline that points at their files, or as one video.
EDITS = ".otio", ".edl", ".xml", ".mp4"

Results = Sequence[Sequence["Result"]]


def write_results(
    path: Path, sentences: Sequence[str], results: Results, library_folder: Path
) -> None:
    """As CSV, JSON Lines or WebVTT. The CSV is a sheet that `train` reads with that folder."""

    def records() -> Iterator[TimedRecord]:
        for sentence, moments in zip(sentences, results, strict=True):
            for found in moments:
                video = with_ending(found.video, found.path)
                start, end = round(found.start, 3), round(found.end, 3)
                cells = video, start, end, sentence, round(found.score, 4), found.subtitle
                text = f"{sentence}\n{video}" if library_folder.is_dir() else sentence
                yield TimedRecord(
                    (*cells, absolute(found.path), found.peak, found.strength), start, end, text
                )

    in_time = is_track(path)  # a track's cues must be in order; other forms have the best first
    write_timed(path, _COLUMNS, sorted(records(), key=lambda r: r.start) if in_time else records())


def _name_part(text: str) -> str:
    """Only letters, digits and hyphens, so that any file system and any shell takes it."""
    words = "-".join(regex.findall(r"[\p{L}\p{M}\p{N}]+", text))
    return words.encode()[:_NAME_BYTES].decode(errors="ignore").rstrip("-")


def clip_name(sentence: str, video: str, start: float, rank: int | None = None) -> str:
    """Such as `a-dog-jumps_01_2023-pool_0h01m05s`, with no ending."""
    time = "{}h{}m{}s".format(*clock_time(start).split(":"))
    parts = _name_part(sentence), f"{rank:02}" if rank else "", _name_part(video), time
    return "_".join(filter(None, parts))


def _unused_path(folder: Path, name: str) -> Path:
    paths = (folder / f"{name}{f'_{n}' if n > 1 else ''}.mp4" for n in itertools.count(1))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))


def _cut(sentence: str, found: "Result", handles: float) -> Cut:
    return Cut(found.path, found.start, found.end, sentence, handles)


def write_clips(
    folder: Path, sentences: Sequence[str], results: Results, handles: float = 0.0
) -> list[Path]:
    """Cuts each moment into an MP4 file, and returns their paths. No file is ever replaced.

    A video that cannot be read does not stop the rest, and is named in an error at the end.
    """
    from input_pipeline.video.clips import write_clip

    wanted = [
        (clip_name(sentence, found.video, found.start, rank), _cut(sentence, found, handles))
        for sentence, moments in zip(sentences, results, strict=True)
        for rank, found in enumerate(moments, start=1)
    ]
    paths, errors = [], []
    for name, cut in tqdm(wanted, unit="clip", leave=False, disable=None, delay=1):
        with tempfile.TemporaryFile() as clip:
            try:
                write_clip(cut.path, *cut.with_handles, clip)
            except InputError as error:
                errors.append(error)
                continue
            clip.seek(0)
            paths.append(_unused_path(folder, name))
            replace_file(paths[-1], clip)
    if errors:
        raise InputError(f"{len(errors)} of {len(wanted)} clips could not be cut. {errors[0]}")
    return paths


def edit_name(title: str, ending: str) -> Path:
    return Path(f"{_name_part(title) or 'moments'}.{_name_part(ending)}")


def is_edit(path: Path) -> bool:
    return path.suffix.lower() in EDITS


def check_edit(path: Path) -> None:
    """Refuses a name whose form cannot be written."""
    if not is_edit(path):
        raise InputError(f"{path} should end in {', '.join(EDITS[:-1])} or {EDITS[-1]}.")
    if path.suffix.lower() != ".mp4" and not importlib.util.find_spec("opentimelineio"):
        raise InputError("Timelines need an extra: pip install '.[editors]' in the checkout.")


def make_edit(name: Path, cuts: Sequence[Cut], out: IO[bytes]) -> None:
    """Writes to `out` what a file of that name holds."""
    check_edit(name)
    if not cuts:
        raise InputError(f"There are no moments to put in {name}.")
    if (ending := name.suffix.lower()) == ".mp4":
        from input_pipeline.video.clips import write_joined

        write_joined([(cut.path, *cut.with_handles) for cut in cuts], out)
    else:
        from whenwhat.search.timelines import timeline_text

        out.write(timeline_text(ending, name.stem, cuts).encode())


def write_edit(
    path: Path, sentences: Sequence[str], results: Results, handles: float = 0.0
) -> None:
    """Each sentence's moments in turn. The file is written whole or not at all."""
    pairs = zip(sentences, results, strict=True)
    cuts = [_cut(sentence, found, handles) for sentence, moments in pairs for found in moments]
    check_output(path, [cut.path for cut in cuts])
    with tempfile.TemporaryFile() as edit:
        make_edit(path, cuts, edit)
        edit.seek(0)
        write_result(path, edit)
