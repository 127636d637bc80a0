"""Matching a video's id across files that spell it differently."""

import re
from collections import Counter
from collections.abc import Iterable

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
_DECORATION = re.compile(
    rf"^v_|(?:_\d{{6}}_\d{{6}})?(?i:{'|'.join(map(re.escape, VIDEO_SUFFIXES))})?$"
)


def bare(video: str) -> str:
    """The id without ActivityNet's `v_`, Kinetics' `_000010_000020` and a video's ending."""
    return _DECORATION.sub("", video)


class VideoIds:
    """Finds an id exactly or, where only one fits, by its bare form."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name: bare(name) for name in names}
        counts = Counter(self._names.values())
        self._by_bare = {short: name for name, short in self._names.items() if counts[short] == 1}

    def find(self, video: str) -> str | None:
        return video if video in self._names else self._by_bare.get(bare(video))
