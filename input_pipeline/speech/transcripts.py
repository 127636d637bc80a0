"""The transcripts of videos: WebVTT tracks in the cache, named for the video's bytes and the model.

So a video is transcribed once, whatever it is called and whichever command asks for it.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.features.extracted import content_ids
from input_pipeline.features.extraction import stated_seconds
from input_pipeline.features.progress import Meter, Report, progress_bar
from input_pipeline.speech.sentences import Sentences
from input_pipeline.speech.windows import Window, windows
from input_pipeline.text.subtitles import Cue, webvtt
from input_pipeline.video.sound import NoSound, mono_samples
from whenwhat_core.backbones.recognizer import Recognizer
from whenwhat_core.backbones.whisper import SAMPLE_RATE
from whenwhat_core.errors import InputError, PassingError, first_few
from whenwhat_core.io.cache import TRANSCRIPTS, Lease, record_use
from whenwhat_core.io.files import digest, replace_file, sync

logger = logging.getLogger(__name__)

# Raise it when a change to decoding changes transcripts, so that they are made again.
CACHE_VERSION = 1

# A video's transcript, or None if it has no words, or why it could not be made.
type Outcome = Path | InputError | None


class Transcriber:
    def __init__(self, model: str) -> None:
        self.model = model
        self._recognizer = Recognizer(model)

    def _file(self, content: str) -> Path:
        name = digest(CACHE_VERSION, self._recognizer.weights_id, content)
        return TRANSCRIPTS.folder / f"{name}.vtt"

    def transcripts(
        self, videos: Mapping[str, Path], report: Report | None = None, *, make: bool = True
    ) -> Iterator[tuple[str, Outcome]]:
        """Those in the cache and then, with `make`, each other video's as soon as it is made.

        Errors are logged too, and the videos that have no sound are named.
        """
        contents = content_ids([*dict.fromkeys(videos.values())])
        copies, mute = defaultdict[Path, list[str]](list), list[Path]()
        for name, video in videos.items():
            if isinstance(content := contents[video], InputError):
                logger.warning("%s", content)
                yield name, content
            else:
                copies[self._file(content)].append(name)

        def outcomes(file: Path, error: InputError | None = None) -> list[tuple[str, Outcome]]:
            names = copies.pop(file)
            mute.extend(videos[name] for name in names if _mute_mark(file).exists())
            has_words = file.exists() and file.stat().st_size > len(_as_track([]))
            return [(name, error or (file if has_words else None)) for name in names]

        with Lease(TRANSCRIPTS.folder):
            cached = {file: found for file in copies if (found := _cached(file))}
            record_use(cached.values())
            for file in cached:
                yield from outcomes(file)
            if copies and make:
                count = sum(map(len, copies.values()))
                logger.info("Transcribing %d of %d videos with %s.", count, len(videos), self.model)
                files = {videos[names[0]]: file for file, names in copies.items()}
                with progress_bar(report) as shown:
                    for video, result in self.cues([*files], shown):
                        if content_ids([video])[video] != contents[video]:
                            result = PassingError(f"{video} changed while it was being read.")
                        yield from outcomes(files[video], _keep(files[video], result))
        if mute:
            logger.info("No sound that can be decoded, so no transcript: %s.", first_few(mute))

    def cues(
        self, videos: Sequence[Path], report: Report
    ) -> Iterator[tuple[Path, list[Cue] | InputError]]:
        """Transcribes the videos in order. Batches run across them, so short ones waste nothing."""
        meter = Meter({video: stated_seconds(video) for video in videos}, 1.0, report)
        # For each input of the recognizer: its video, and its window or None for the video's end.
        started = deque[tuple[Path, Window | None]]()
        errors: dict[Path, InputError] = {}

        def inputs() -> Iterator[np.ndarray | None]:
            for video in videos:
                read = 0.0
                try:
                    samples = mono_samples(video, SAMPLE_RATE)
                    for window, seconds in windows(samples, self._recognizer.model.frames):
                        if window:
                            started.append((video, window))
                            yield window.samples
                        for _ in range(int(read), int(read := read + seconds)):
                            meter.add_row(video)
                except InputError as error:
                    errors[video] = error
                meter.finish(video)
                started.append((video, None))
                yield None

        sentences = Sentences()
        for text in self._recognizer.decode(inputs()):
            video, window = started.popleft()
            if window and text:
                sentences.add(window, self._recognizer.segments(text))
            else:
                yield video, errors.pop(video) if video in errors else sentences.cues()
                sentences = Sentences()


def _as_track(cues: Sequence[Cue]) -> bytes:
    return "".join(webvtt(cues)).encode()


def _mute_mark(file: Path) -> Path:
    """An empty file, in place of the transcript of a video that has no sound."""
    return file.with_suffix(".mute")


def _cached(file: Path) -> Path | None:
    """A power cut can leave a transcript empty."""
    if file.exists() and file.stat().st_size:
        return file
    return _mute_mark(file) if _mute_mark(file).exists() else None


def _keep(file: Path, result: list[Cue] | InputError) -> InputError | None:
    """Puts a video's result into the cache, or else logs and returns its error."""
    if isinstance(result, NoSound):
        replace_file(file := _mute_mark(file), b"")
    elif isinstance(result, InputError):
        logger.warning("%s", result)
        return result
    else:
        replace_file(file, _as_track(result))
        sync(file)
    record_use([file])
    return None
