"""Which video a subtitle track belongs to."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from input_pipeline.video.finding import SUBTITLE_SUFFIXES

# Such as .en, .pt-BR, .English or .en.forced
_LANGUAGE = re.compile(r"(\.[A-Za-z][A-Za-z_-]+){1,2}$")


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
