"""python -m benchmarks.app VIDEOS ANNOTATIONS [RUN]

Times the app's requests, on a folder that is indexed already. The annotations give the sentences to
search for, and the labels to keep, which go into a temporary sheet.
"""

import argparse
import collections
import contextlib
import json
import re
import statistics
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.timing import start
from input_pipeline.annotations.sentences import Sentence, read_sentences
from whenwhat_core.io.catalogue import cache_folder

LABELS = 30


class App:
    """The running app, with the seconds that each kind of request has taken."""

    def __init__(self, arguments: Sequence[object], seconds: dict[str, list[float]]) -> None:
        began, self._seconds = time.perf_counter(), seconds
        self.process = start("app", "--port=0", *arguments, cache=cache_folder())
        assert self.process.stdout
        if not (address := re.search(r"http://[\d.]+:\d+", self.process.stdout.readline())):
            raise SystemExit(self.process.communicate()[1])
        self._address = address[0]
        seconds["starting"].append(time.perf_counter() - began)
        while json.loads(self.ask("index", "index"))["indexing"]:
            time.sleep(0.2)

    def ask(self, name: str, path: str, body: object = None, **query: Any) -> bytes:
        request = urllib.request.Request(
            f"{self._address}/api/{path}?{urllib.parse.urlencode(query)}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        began = time.perf_counter()
        with urllib.request.urlopen(request) as response:
            content = response.read()
        self._seconds[name].append(time.perf_counter() - began)
        return content

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()


def _look(app: App, sentence: str) -> None:
    """Searches, opens the first result, and cuts it out."""
    found = json.loads(app.ask("search", "search", sentence=sentence, count=12))["moments"][0]
    video, peak = found["video"], found["peak"]
    app.ask("videos", "videos", count=12)
    app.ask("thumbnail", "thumbnail", video=video, at=peak)
    for path in ("video", "transcript", "timeline"):
        app.ask(path, path, video=video, sentence=sentence)
    app.ask("more like this", "search", like=video, at=peak, count=12)
    app.ask("clip", "clip", video=video, start=found["start"], end=found["end"])


def _keep(app: App, label: Sentence) -> None:
    """The search after a label is kept fits the formula again."""
    app.ask("search", "search", sentence=label.text, count=12)
    edit = [*label.spans[0], label.text, None]
    app.ask("keeping a label", "labels", edit, video=f"folder/{label.video}")
    app.ask("search after a label", "search", sentence=label.text, count=12)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.app", description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("runs", nargs="*", metavar="run")
    args = parser.parse_args()
    sentences, seconds = read_sentences(args.annotations), collections.defaultdict[str, list](list)
    sentences = sentences[:: max(len(sentences) // (LABELS + 5), 1)]
    with tempfile.TemporaryDirectory(prefix="whenwhat-benchmarks-") as scratch:
        arguments = *args.runs, "--videos", args.videos, "--labels", Path(scratch, "labels.csv")
        with contextlib.closing(App(arguments, seconds)) as app:
            for sentence in sentences[LABELS:][:5]:
                _look(app, sentence.text)
            for sentence in sentences[:LABELS]:
                _keep(app, sentence)
        with contextlib.closing(App(arguments, seconds)) as app:
            app.ask("first search with the labels", "search", sentence="a person", count=12)
    print(f"{'seconds':30}{'first':>8}{'median':>8}{'last':>8}")
    for name, times in seconds.items():
        print(f"{name:30}{times[0]:8.3f}{statistics.median(times):8.3f}{times[-1]:8.3f}")


if __name__ == "__main__":
    main()
