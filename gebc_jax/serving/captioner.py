"""Asking trained runs what changed at a moment, and for every change in a video."""

import dataclasses
import functools
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np

from gebc_jax.extensions.detection import Detector, by_novelty, find_boundaries
from gebc_jax.extensions.learned_detector import DETECTOR, LearnedDetector
from gebc_jax.inputs import Example, Frames, Windows
from gebc_jax.training.experiment import CaptioningExperiment
from gebc_jax.training.preprocessing import decode_words, frames_at, label_ids, sample
from input_pipeline.annotations.boundaries import MARKERS
from input_pipeline.features.collection import (
    Features,
    VideoRows,
    holds_videos,
    open_collection,
    video_file,
)
from input_pipeline.video.ids import with_ending
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

BATCH_SIZE = 8  # boundaries that `changes` captions together

Times = tuple[float, float, float]  # of the previous boundary, of this one and of the next


class Caption(NamedTuple):
    """What changed at one moment."""

    subject: str
    status_before: str
    status_after: str
    confidence: float  # the geometric mean of the probabilities that the model gives the words

    def in_words(self) -> "Caption":
        """With the markers /0 and /1 spelled out, for people."""
        subject, before, after = (MARKERS.get(text, text) for text in self[:3])
        return Caption(subject, before, after, self.confidence)


class Change(NamedTuple):
    """A boundary's time in seconds, and the fields of its `Caption`."""

    timestamp: float
    subject: str
    status_before: str
    status_after: str
    confidence: float

    def in_words(self) -> "Change":
        """With the markers /0 and /1 spelled out, for people."""
        return Change(self.timestamp, *Caption(*self[1:]).in_words())


@dataclasses.dataclass(frozen=True)
class PreparedVideo:
    """A video's features as one `Captioner` takes them, ready for any number of moments."""

    duration: float
    _kinds: dict[str, VideoRows] = dataclasses.field(repr=False)
    _captioner: "Captioner" = dataclasses.field(repr=False)


class Captioner:
    """Finds and describes event boundaries. Several runs make a word-level ensemble.

    >>> captioner = Captioner.load("runs/demo_gebc")
    >>> video = captioner.encode("runs/demo_gebc/data/videos/test-0.mp4")
    >>> subject, before, after, confidence = captioner.caption(video, at=4.2)
    >>> log = list(captioner.changes(video))
    """

    def __init__(
        self, experiments: Sequence[CaptioningExperiment], weights: Sequence[Params]
    ) -> None:
        self._experiment, self._weights = experiments[0], jax.device_put(list(weights))
        self.labels = self._experiment.labels  # the types of boundary that the runs know
        self.needs_label = bool(self.labels) and not self._experiment.config.model.label_dropout
        tasks = [experiment.task for experiment in experiments]
        self._predict = compiled(functools.partial(tasks[0].predict, tasks))
        self._detector: Detector = by_novelty
        if learned := [each[DETECTOR] for each in weights if DETECTOR in each]:
            self._detector = LearnedDetector.of_weights(learned[0]).boundaries

    @classmethod
    def load(cls, *runs: str | Path, beam: int | None = None) -> Self:
        folders = [RunFolder(run) for run in runs]
        experiments = CaptioningExperiment.load_ensemble(
            folders, {"decode.beam": beam} if beam else {}
        )
        return cls(experiments, [load_weights(run) for run in folders])

    def encode(
        self,
        features: Features | None = None,
        *,
        motion: Features | None = None,
        regions: Features | None = None,
        duration: float | None = None,
        video_id: str | None = None,
    ) -> PreparedVideo:
        """Takes a video file, or each kind of feature that the run was trained on.

        `duration` is in seconds, and needed if the run has no step. `video_id` picks the video
        from an HDF5 file or a folder.
        """
        sources = self._sources(features, motion, regions, are_videos=bool(video_file(features)))
        wanted, recipes = [video_id] if video_id else [], self._experiment.recipes
        kinds = {
            name: open_collection(source, recipes[name], wanted=wanted, lazy=True).one(
                video_id, duration
            )
            for name, source in sources.items()
        }
        return self._prepared(kinds, duration)

    def encode_all(
        self,
        folder: str | Path,
        *,
        motion: str | Path | None = None,
        regions: str | Path | None = None,
        durations: Mapping[str, float] | None = None,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[tuple[str, PreparedVideo]]:
        """Each video of a folder or an HDF5 file, with its path there.

        An unusable video is left out with a warning, and `on_error` is called with its error.
        """
        are_videos = holds_videos(as_path(os.fspath(folder)))
        sources = self._sources(folder, motion, regions, are_videos=are_videos)
        recipes = self._experiment.recipes
        kinds = {
            name: open_collection(os.fspath(source), recipes[name], lazy=True, durations=durations)
            for name, source in sources.items()
        }
        if not kinds:
            raise InputError("The run was trained with no features, so it cannot read videos.")
        first = next(iter(kinds.values()))
        failed = {n: e for kind in kinds.values() for n, e in kind.make(kind.names) if e}
        for name in first.names:
            if name not in failed:
                try:
                    rows = {kind: collection.video(name) for kind, collection in kinds.items()}
                except InputError as error:
                    logger.warning("Left out: %s", failed.setdefault(name, error))
                    continue
                file = Path(first.sources[0].place(name))
                yield with_ending(name, file) if are_videos else name, self._prepared(rows, None)
        if failed.keys() >= {*first.names}:
            raise failed[first.names[0]]
        for each in failed.values():
            if on_error:
                on_error(each)

    def _sources[Source](
        self,
        features: Source | None,
        motion: Source | None,
        regions: Source | None,
        *,
        are_videos: bool,
    ) -> dict[str, Source]:
        """The source of each kind of feature that the run reads. Videos can supply every kind."""
        given, sources = {"features": features, "motion": motion, "regions": regions}, {}
        for name in self._experiment.recipes:
            source = given.pop(name)
            if (source := features if source is None and are_videos else source) is None:
                flag = "--video" if name == "features" else f"--{name}"
                raise InputError(f"The run was trained with data.{name}. Give those too ({flag}).")
            sources[name] = source
        for name, source in given.items():
            if source is not None and not (name == "features" and are_videos):
                logger.warning("The run was trained without data.%s, and ignores them.", name)
        return sources

    def _prepared(self, kinds: dict[str, VideoRows], duration: float | None) -> PreparedVideo:
        extent = min((each.duration or each.extent for each in kinds.values()), default=np.inf)
        return PreparedVideo(duration or extent, kinds, self)

    def caption(
        self,
        video: PreparedVideo,
        at: float,
        *,
        label: str | None = None,
        previous: float | None = None,
        next: float | None = None,
    ) -> Caption:
        """What changed `at` seconds into the video.

        `label` is the boundary's type, if known. A run with a window per field also uses the
        times of the `previous` and `next` boundary, which default to the video's ends.
        """
        self._check(video, label)
        times = (previous or 0.0, at, video.duration if next is None else next)
        if not 0 <= at <= video.duration:
            raise InputError(f"{at:g} s is outside the video, which lasts {video.duration:g} s.")
        if not 0 <= times[0] <= at <= times[2]:
            raise InputError(f"{at:g} s is not between the previous and the next boundary.")
        return self._captions(video, [times], label)[0]

    def boundaries(self, video: PreparedVideo) -> Iterator[float]:
        """The times of the video's changes, in order.

        They are found by the detector that the run learned or, if it has none, by novelty.
        """
        self._check_own(video)
        if not (kind := next(iter(video._kinds), None)) or self._experiment.recipes[kind].network:
            trained = "fine-tunes its backbone" if kind else "was trained with no features"
            raise InputError(f"The run {trained}, so it cannot find boundaries. Give --at.")
        rows, extent, _ = video._kinds[kind]
        times = find_boundaries(rows, extent / len(rows), self._detector)
        return itertools.takewhile(lambda time: time < video.duration, times)

    def changes(self, video: PreparedVideo, *, label: str | None = None) -> Iterator[Change]:
        """Every change in the video with its caption, in order, each as soon as it is known."""
        self._check(video, label)
        return self._described(video, self.boundaries(video), label)

    def _described(
        self, video: PreparedVideo, times: Iterator[float], label: str | None
    ) -> Iterator[Change]:
        pairs = itertools.pairwise(itertools.chain([0.0], times, [video.duration]))
        triples = ((before, at, after) for (before, at), (_, after) in itertools.pairwise(pairs))
        while batch := list(itertools.islice(triples, BATCH_SIZE)):
            padded = batch + batch[-1:] * (BATCH_SIZE - len(batch))
            for own, caption in zip(batch, self._captions(video, padded, label), strict=False):
                yield Change(own[1], *caption)

    def _check_own(self, video: PreparedVideo) -> None:
        if not isinstance(video, PreparedVideo) or video._captioner is not self:
            raise InputError("A Captioner takes what its own `encode` returned.")

    def _check(self, video: PreparedVideo, label: str | None) -> None:
        self._check_own(video)
        if label and label.lower() not in map(str.lower, self.labels):
            raise InputError(f"The run knows only these labels: {list(self.labels)}.")
        if not label and self.needs_label:
            raise InputError(f"The run needs a label (--label), one of {list(self.labels)}.")

    def _captions(
        self, video: PreparedVideo, times: Sequence[Times], label: str | None
    ) -> list[Caption]:
        experiment = self._experiment
        end = min((extent for _, extent, _ in video._kinds.values()), default=np.inf)
        sampling = sample(np.array(times), np.full(len(times), end), experiment.config.window)
        count = len(sampling.fields)

        def frames_of(name: str) -> Frames:
            rows, extent, _ = video._kinds[name]
            sizes = np.full(count, len(rows)), np.full(count, extent)
            return frames_at(
                lambda _, indices: rows[indices], *sizes, sampling, experiment.recipes[name]
            )

        frames = {name: frames_of(name) for name in video._kinds}
        labels = label_ids([label] * count, experiment.labels, experiment.vocabulary)
        example = Example(Windows(frames, labels, sampling.fields), None)
        words, scores = jax.device_get(self._predict(self._weights, example))
        captions = []
        for ids, own in zip(words.reshape(len(times), 3, -1), scores.reshape(-1, 3), strict=True):
            subject, before, after = (decode_words(each, experiment.vocabulary) for each in ids)
            confidence = round(math.exp(own.sum() / np.count_nonzero(ids)), 2)
            captions.append(Caption(subject, before, after, confidence))
        return captions
