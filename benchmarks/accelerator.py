"""The first thing to run on a GPU or TPU: both demos, checks of its arithmetic, and its rates.

On a CPU the same code runs on very small models, which shows only that it works.
"""

import functools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import generated, models, operations
from benchmarks.timing import Row, command, fastest
from input_pipeline.demo import world
from input_pipeline.features.extraction import Piece, extractor
from input_pipeline.video.clips import write_video
from whenwhat.checking import Checked, with_schedule
from whenwhat.training import first_params
from whenwhat_core.backbones.families import load_backbone
from whenwhat_core.backbones.hub import fast
from whenwhat_core.backbones.weights import at_precision
from whenwhat_core.devices.compilation import compiled, on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.io.files import read_json
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.random import random_key

SIGLIP = fast("google/siglip-base-patch16-224")
PAPERS = {"hlgt": "activitynet:paper", "gebc": "kinetics_gebc:paper"}
# Relative errors. TF32 would miss the first by a factor of about thirty.
FLOAT32_ERROR, LOSS_ERROR, GRADIENT_ERROR = 1e-5, 0.01, 0.1
DEMOS = {"demo": "R1@0.5", "demo_gebc": "ROUGE_L"}
OVER_WRONG_VIDEO = 20  # points by which a demo's score must beat its control

_SMALL_DEMOS = {
    "demo": "data.demo_videos=60 model.width=16 model.heads=2 model.max_rows=24 "
    "model.local_level=False model.global_level=False model.decoder_layers=0 train.epochs=6 "
    "train.learning_rate=0.02 train.steps_per_dispatch=4",
    "demo_gebc": "data.demo_videos=60 model.width=32 model.layers=1 train.batch_size=48 "
    "train.epochs=12 train.steps_per_dispatch=4",
}
_SMALL = {"model__width": 32, "model__heads": 2, "train__steps_per_dispatch": 2}
_SMALL_HLGT = _SMALL | {"model__local_level": False, "model__global_level": False}
_SMALL_GEBC = _SMALL | {"model__layers": 1, "data__max_words": 4}

Rows = Iterator[tuple[str, Callable[[], Row]]]  # each row's name, and what measures it


def _train(name: str, run: Path, small: bool, *settings: str) -> float:
    """Trains in a process of its own, which shares no compiled program with another run."""
    flags = [f"--config.{each}" for each in [*small * _SMALL_DEMOS[name].split(), *settings]]
    cache = run.with_name(f"{run.name}-cache")
    return command("train", f"--config={name}", f"--workdir={run}", *flags, cache=cache)


def _demo(name: str, folder: Path, small: bool) -> Row:
    seconds, score = _train(name, folder / name, small), DEMOS[name]
    scores = read_json(RunFolder(folder / name).metrics_file, dict[str, dict[str, float]])
    right, wrong = scores["test"][score], scores["test_wrong_video"][score]
    passed = right > wrong + OVER_WRONG_VIDEO
    return {"passed": passed, score: right, "wrong_video": wrong, "seconds": seconds}


def _resumed_demo(folder: Path, small: bool) -> Row:
    """The demo, stopped after a few steps and resumed, must end on the same weights."""
    _train("demo", folder / "resumed", small, "train.max_steps=5")
    _train("demo", folder / "resumed", small)
    first, second = (RunFolder(folder / n).weights_file.read_bytes() for n in ("demo", "resumed"))
    return {"passed": first == second}


def _in_other_processes(folder: Path) -> Rows:
    """A TPU, or a GPU in exclusive mode, admits one process, and JAX never lets go of a device.

    So these run one at a time, before this process has asked JAX anything about its devices.
    """
    program = "import jax; print(jax.default_backend())"
    small = subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "cpu"
    for name in DEMOS:
        yield f"train_{name}", functools.partial(_demo, name, folder, small)
    yield "resumes_exactly", functools.partial(_resumed_demo, folder, small)


class _Models:
    """Prepares a config on generated data, at a size that suits the devices."""

    def __init__(self, folder: Path) -> None:
        self._folder, kind = folder, generated.SETS["activitynet"]
        if on_cpu():
            self.batch, videos, boundaries = 16, 12, 48
        else:  # 256 sentences a device need about 10 GB, and prediction takes four times as many
            each = 256 if Replicas().memory > 40e9 else 64
            self.batch, videos, boundaries = each * jax.device_count(), 1500, 3000
        self._grounding = generated.grounding(folder / "hlgt", kind, train=videos, val=videos)
        self._captioning = generated.captioning(
            folder / "gebc", train=boundaries, val=boundaries // 3
        )

    def __call__(self, name: str, **settings: Any) -> Checked:
        captions = name.startswith("kinetics")
        if on_cpu():
            settings |= _SMALL_GEBC if captions else _SMALL_HLGT
        if name.endswith(":paper"):
            settings["train__batch_size"] = self.batch
        data = self._captioning if captions else self._grounding
        return models.prepared(name, data, self._folder, **settings)


def _error(found: Any, true: Any) -> float:
    found, true = (np.concatenate([*map(np.ravel, jax.tree.leaves(x))]) for x in (found, true))
    return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def _true_float32() -> Row:
    matrix = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    error = _error(compiled(jnp.matmul)(matrix, matrix), matrix.astype(np.float64) @ matrix)
    return {"passed": error < FLOAT32_ERROR, "product_error": error}


def _loss_and_gradient(checked: Checked) -> tuple[jax.Array, Any]:
    """On the first example, at the first weights."""
    examples = checked.splits["train"]
    batch = examples.load(examples.arrange(None)[0][:1], slice(1))
    example, params = (
        jax.tree.map(lambda x: x[0], batch),
        first_params(checked.experiment, examples),
    )

    def loss(params: Any, example: Any) -> jax.Array:
        return checked.experiment.task.loss(params, example, random_key(0)).sums["loss"]

    return jax.device_get(compiled(jax.value_and_grad(loss))(params, example))


def _bfloat16_agrees(model: _Models, name: str) -> Row:
    both = [model(name, train__precision=each) for each in ("bfloat16", "float32")]
    with ThreadPoolExecutor() as pool:  # to compile them side by side
        loss, gradient = map(_error, *pool.map(_loss_and_gradient, both))
    passed = loss < LOSS_ERROR and gradient < GRADIENT_ERROR
    return {"passed": passed, "loss_error": loss, "gradient_error": gradient}


def _training(model: _Models, name: str, **settings: Any) -> Row:
    checked = model(name, **settings)
    experiment = with_schedule(checked.experiment, checked.splits["train"])
    params = first_params(experiment, checked.splits["train"])
    return models.training(name, checked._replace(experiment=experiment), params, steps=None)


def _prediction(model: _Models, name: str) -> Row:
    checked = model(name)
    return models.prediction(
        name, checked, first_params(checked.experiment, checked.splits["train"])
    )


def _image_tower() -> Row:
    """SigLIP's network alone, at the batch size of indexing. This downloads its weights."""
    size = 4 if on_cpu() else 64
    replicas, (backbone, params) = Replicas(), load_backbone(SIGLIP)
    apply, params = at_precision(SIGLIP, backbone.module(), params, int8=backbone.takes_int8)
    picture = backbone.blank_input()
    needed = operations.traced(jax.make_jaxpr(apply)(params, picture).jaxpr)
    run, params = replicas.map(apply), replicas.place(params)
    pictures = replicas.put(picture.repeat(size * replicas.count, axis=0))
    rate = size * replicas.count / fastest(lambda: run(params, pictures), 1 if on_cpu() else 10)
    return {"per_second": rate, "share_of_peak": rate * needed / models.peak()}


def _indexing(folder: Path) -> Row:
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


def _rows(folder: Path) -> Rows:
    yield from _in_other_processes(folder)
    yield "true_float32", _true_float32
    model = _Models(folder)
    for label, name in PAPERS.items():
        yield f"{label}_bfloat16", functools.partial(_bfloat16_agrees, model, name)
    yield "peak", lambda: {"operations_per_second": models.peak(), "devices": jax.device_count()}
    for label, name in (PAPERS | {"hlgt_default": "activitynet"}).items():
        yield f"{label}_train", functools.partial(_training, model, name)
        yield f"{label}_predict", functools.partial(_prediction, model, name)
    yield "siglip_network", _image_tower
    yield "siglip_index", functools.partial(_indexing, folder)
    if jax.default_backend() == "gpu":
        yield (
            "hlgt_train_autotuned",
            lambda: _training(model, PAPERS["hlgt"], train__deterministic=False),
        )


def accelerator(folder: Path) -> Iterator[Row]:
    """A row that fails does not stop the others. The exit status says whether any did."""
    began, failed = time.monotonic(), []
    for name, measure in _rows(folder):
        try:
            row = measure()
        except Exception as error:
            row = {"passed": False, "error": f"{type(error).__name__}: {error}"[-2000:]}
        failed += [] if row.get("passed", True) else [name]
        yield row | {"name": name, "elapsed": time.monotonic() - began}
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
