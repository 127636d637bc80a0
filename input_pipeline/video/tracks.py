"""Subtitle tracks in place of videos, for a backbone that encodes only text."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.video.extraction import Extractor, Piece
from input_pipeline.video.finding import name_files
from input_pipeline.video.ids import SUBTITLE_SUFFIXES
from input_pipeline.video.listing import as_text, walk
from input_pipeline.video.subtitles import read_track, track_rows
from whenwhat_core.backbones.text_encoder import text_encoder
from whenwhat_core.errors import InputError

# Such as .en, .pt-BR, .English or .en.forced
_LANGUAGE = re.compile(r"(\.[A-Za-z][A-Za-z_-]+){1,2}$")


def find_tracks(path: Path) -> dict[str, Path]:
    """A file, or the tracks under a folder. They are named as videos are."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return {as_text(path.stem): path}
    files = {
        as_text(prefix + name): parent / name
        for prefix, parent, names in walk(path)
        for name in names
        if name.lower().endswith(SUBTITLE_SUFFIXES)
    }
    if not files:
        raise InputError(f"{path} holds no .srt or .vtt tracks, which a sentence encoder reads.")
    return name_files(files)


def tracks_beside(videos: Sequence[tuple[str, Path]]) -> list[tuple[str, Path]]:
    """The named videos' tracks, as players find them: clip.srt or clip.en.vtt for clip.mp4."""
    folders = defaultdict[str, dict[str, str]](dict)
    for name, video in videos:
        folder, file = os.path.split(video)
        if not file.lower().endswith(SUBTITLE_SUFFIXES):
            folders[folder] |= dict.fromkeys([posixpath.splitext(file)[0], file], name)
    tracks = []
    for folder, names in folders.items():
        for file in sorted(os.listdir(folder or ".")):  # noqa: PTH208 (paths are slow to make)
            if file.lower().endswith(SUBTITLE_SUFFIXES):
                stem = file[:-4]
                if owner := names.get(stem) or names.get(_LANGUAGE.sub("", stem)):
                    tracks.append((owner, Path(folder, file)))
    return tracks


class TrackExtractor(Extractor):
    def __init__(self, name: str) -> None:
        self._encoder = text_encoder(name)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self._encoder.embedding_width,)

    def _rows(self, track: Path, step: float) -> np.ndarray:
        if track.suffix.lower() not in SUBTITLE_SUFFIXES:
            raise InputError(
                f"{self._encoder.name} encodes only text, so it cannot read {track}. Give it an "
                ".srt or .vtt track."
            )
        return track_rows(read_track(track), self._encoder, step)

    def pieces(
        self, videos: Sequence[Path], step: float, rows: Sequence[int] | None = None
    ) -> Iterator[Piece]:
        for track in videos:
            try:
                features = self._rows(track, step)
                yield from (
                    Piece(track, row) for row in (features if rows is None else features[rows])
                )
                yield Piece(track, None)
            except InputError as error:
                yield Piece(track, None, error)
