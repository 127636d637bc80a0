"""The rates of training, prediction and indexing, by the paths that an accelerator takes."""

import concurrent.futures
from pathlib import Path

import jax
import numpy as np

from benchmarks import models, operations
from benchmarks.timing import Row, fastest
from input_pipeline.batching.loader import Loader
from input_pipeline.demo import world
from input_pipeline.features.extraction import Piece, extractor
from input_pipeline.video.clips import write_video
from whenwhat.checking import Checked
from whenwhat.evaluation import Predictor
from whenwhat.training import first_params
from whenwhat_core.backbones.catalogue import load_backbone
from whenwhat_core.backbones.hub import fast
from whenwhat_core.backbones.precision import at_precision
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.step import Outcome, Trainer
from whenwhat_core.training.steppers import DispatchedSteps

SIGLIP = fast("google/siglip-base-patch16-224")


class Model:
    """Making one compiles its programs."""

    def __init__(self, checked: Checked, *, predicts: bool = True) -> None:
        training = checked.splits["train"]
        experiment = checked.experiment
        self._checked, config = checked, experiment.config.train
        self._config = config = config.scaled()
        replicas, self._params = Replicas.for_config(config), first_params(experiment, training)
        self._loader = Loader(training, replicas, config.batch_size, seed=0)
        epoch = self._loader.steps_per_epoch
        trainer = Trainer(experiment.task, config, 0, epoch, self._params)
        self._steps = DispatchedSteps(trainer, replicas, self._loader, trainer.init())
        self._predictor, compiling = Predictor([experiment]), self._steps.compiling
        if predicts:
            val = checked.splits["val"]
            compiling = compiling + self._predictor.compile_ahead([self._params], val)
        concurrent.futures.wait(compiling)

    def training(self, peak: float) -> Row:
        """The faster of two passes over the first epoch, loading included."""
        steps, outcomes = range(self._loader.steps_per_epoch), list[tuple[Outcome, int]]()

        def epoch() -> object:
            outcomes[:] = self._steps.run(steps, lambda _: False)
            return outcomes

        seconds, experiment = fastest(epoch, 2), self._checked.experiment
        each = [own for outcome, n in jax.device_get(outcomes) for own in outcome.steps(n)]
        count = getattr(operations, experiment.task_name)
        sample = steps[:: len(steps) // 4 + 1]
        needed = sum(
            count(experiment, models.examples_in(self._loader.batch(n)), True) for n in sample
        )
        needed /= sum(int(each[n].loss.items) for n in sample)
        rate = sum(int(outcome.loss.items) for outcome in each) / seconds
        return {
            "passed": not any(outcome.skipped for outcome in each),
            "per_second": rate,
            "share_of_peak": rate * needed / peak,
            "batch": self._config.batch_size,
            "seconds_a_step": seconds / len(steps),
        }

    def prediction(self) -> Row:
        return models.prediction("", self._checked, self._params, self._predictor)


def image_tower(peak: float) -> Row:
    """SigLIP's network alone, in bfloat16, at the batch size of indexing. It downloads it."""
    size = 4 if on_cpu() else 64
    replicas, (backbone, params) = Replicas(), load_backbone(SIGLIP)
    apply, params = at_precision(SIGLIP, backbone.module(), params)
    picture = backbone.blank_input()
    needed = operations.traced(jax.make_jaxpr(apply)(params, picture).jaxpr)
    run, params = replicas.map(apply), replicas.place(params)
    pictures = replicas.put(picture.repeat(size * replicas.count, axis=0))
    rate = size * replicas.count / fastest(lambda: run(params, pictures), 1 if on_cpu() else 10)
    return {"per_second": rate, "share_of_peak": rate * needed / peak}


def indexing(folder: Path) -> Row:
    """Rows a second from a generated video, decoding included."""
    rng, video = np.random.default_rng(0), folder / "video.mp4"
    fps, pixels, copies, step = (1, 96, 1, 6.0) if on_cpu() else (24, 480, 32, 1.0)
    write_video(video, world.render(world.invent_events(rng), fps=fps, pixels=pixels), fps)
    rows: list[Piece] = []

    def extract() -> None:
        rows[:] = extractor(SIGLIP).pieces([video] * copies, step)

    seconds = fastest(extract, 1)
    rate = sum(piece.row is not None for piece in rows) / seconds
    return {"passed": not any(piece.error for piece in rows), "per_second": rate}
