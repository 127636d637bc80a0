"""Asking trained runs what changed at a moment."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np

from gebc_jax.experiment import CaptioningExperiment
from gebc_jax.inputs import Example, Frames, Windows
from gebc_jax.sampling import frames_at, sample
from gebc_jax.task import CaptioningTask
from gebc_jax.words import decode_words, label_ids
from input_pipeline.features.prediction_input import Features, read_video, video_file
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.errors import InputError
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)

# Kinetics-GEBC writes these for a subject that comes or goes.
MARKERS = {"/0": "(not in view)", "/1": "(in view)"}


class Caption(NamedTuple):
    subject: str
    status_before: str
    status_after: str

    def in_words(self) -> "Caption":
        """With the markers /0 and /1 spelled out, for people."""
        return Caption(*(MARKERS.get(text, text) for text in self))


@dataclasses.dataclass(frozen=True)
class PreparedVideo:
    """A video's features as one `Captioner` takes them, ready for any number of moments."""

    duration: float
    _kinds: dict[str, tuple[np.ndarray, float]] = dataclasses.field(repr=False)
    _captioner: "Captioner" = dataclasses.field(repr=False)


class Captioner:
    """Describes event boundaries. Several runs make a word-level ensemble.

    >>> captioner = Captioner.load("runs/demo_gebc")
    >>> video = captioner.encode("runs/demo_gebc/data/videos/test-0.mp4")
    >>> subject, before, after = captioner.caption(video, at=4.2)
    """

    def __init__(
        self, experiments: Sequence[CaptioningExperiment], weights: Sequence[Params]
    ) -> None:
        self._experiment, self._weights = experiments[0], jax.device_put(list(weights))
        self.labels = self._experiment.labels  # the types of boundary that the runs know
        tasks = [experiment.task for experiment in experiments]
        self._predict = compiled(functools.partial(CaptioningTask.predict, tasks))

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
        given = {"features": features, "motion": motion, "regions": regions}
        kinds = {}
        for name, recipe in self._experiment.recipes.items():
            source = given.pop(name)
            if (source := video_file(features) if source is None else source) is None:
                flag = "--video" if name == "features" else f"--{name}"
                raise InputError(f"The run was trained with data.{name}. Give those too ({flag}).")
            kinds[name] = read_video(source, recipe, None, duration, video_id)
        if unused := [
            name for name, source in given.items() if source is not None and not video_file(source)
        ]:
            logger.warning("The run was trained without data.%s, and ignores them.", unused[0])
        extent = min((extent for _, extent in kinds.values()), default=np.inf)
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
        if not isinstance(video, PreparedVideo) or video._captioner is not self:
            raise InputError("`caption` takes what this Captioner's `encode` returned.")
        experiment, config = self._experiment, self._experiment.config
        times = (previous or 0.0, at, video.duration if next is None else next)
        if not 0 <= at <= video.duration:
            raise InputError(f"{at:g} s is outside the video, which lasts {video.duration:g} s.")
        if not 0 <= times[0] <= at <= times[2]:
            raise InputError(f"{at:g} s is not between the previous and the next boundary.")
        if label and label.lower() not in map(str.lower, experiment.labels):
            raise InputError(f"The run knows only these labels: {list(experiment.labels)}.")
        if not label and experiment.labels and not config.model.label_dropout:
            raise InputError(f"The run needs a label (--label), one of {list(experiment.labels)}.")

        end = min((extent for _, extent in video._kinds.values()), default=np.inf)
        sampling = sample(np.array([times]), np.array([end]), config.window)
        count = len(sampling.fields)

        def frames_of(name: str) -> Frames:
            rows, extent = video._kinds[name]
            sizes = np.full(count, len(rows)), np.full(count, extent)
            return frames_at(
                lambda _, indices: rows[indices], *sizes, sampling, experiment.recipes[name]
            )

        frames = {name: frames_of(name) for name in video._kinds}
        labels = label_ids([label] * count, experiment.labels, experiment.vocabulary)
        decoded = self._predict(
            self._weights, Example(Windows(frames, labels, sampling.fields), None)
        )
        words = np.asarray(decoded.words).reshape(3, -1)
        return Caption(*(decode_words(ids, experiment.vocabulary) for ids in words))
