"""Whether a device computes what it should. Each row says if it `passed`."""

from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Row, command
from whenwhat.checking import Checked
from whenwhat.training import first_params
from whenwhat_core.devices.compilation import compiled, on_cpu
from whenwhat_core.devices.gpu import GpuOptions
from whenwhat_core.io.files import read_json
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.random import random_key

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


def _error(found: Any, true: Any) -> float:
    found, true = (np.concatenate([*map(np.ravel, jax.tree.leaves(x))]) for x in (found, true))
    return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def true_float32() -> Row:
    matrix = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    error = _error(compiled(jnp.matmul)(matrix, matrix), matrix.astype(np.float64) @ matrix)
    return {"passed": error < FLOAT32_ERROR, "product_error": error}


class Agreement:
    """Of bfloat16 with float32: the loss and the gradient on one example, at the first weights."""

    def __init__(self, half: Checked, full: Checked, pool: Executor) -> None:
        examples = full.splits["train"]
        batch = examples.load(examples.arrange(None)[0][:1], slice(1))
        self._inputs = first_params(full.experiment, examples), jax.tree.map(lambda x: x[0], batch)
        self._half = half
        self._true, self._plain = (pool.submit(self._run, each, False) for each in (full, half))

    def _run(self, checked: Checked, fused_attention: bool) -> tuple[jax.Array, Any]:
        def loss(params: Any, example: Any) -> jax.Array:
            return checked.experiment.task.loss(params, example, random_key(0)).sums["loss"]

        gpu = GpuOptions(fused_attention=fused_attention, bfloat16=checked is self._half)
        return jax.device_get(compiled(jax.value_and_grad(loss), gpu)(*self._inputs))

    def row(self, *, fused_attention: bool = False) -> Row:
        found = self._run(self._half, True) if fused_attention else self._plain.result()
        loss, gradient = map(_error, found, self._true.result())
        passed = loss < LOSS_ERROR and gradient < GRADIENT_ERROR
        return {"passed": passed, "loss_error": loss, "gradient_error": gradient}


def _train(name: str, run: Path, *settings: str) -> float:
    """In a process of its own, which shares no compiled program with another run."""
    flags = [f"--config.{each}" for each in [*on_cpu() * _SMALL_DEMOS[name].split(), *settings]]
    cache = run.with_name(f"{run.name}-cache")
    return command("train", f"--config={name}", f"--workdir={run}", *flags, cache=cache)


def demo(name: str, folder: Path) -> Row:
    seconds, score = _train(name, folder / name), DEMOS[name]
    scores = read_json(RunFolder(folder / name).metrics_file, dict[str, dict[str, float]])
    right, wrong = scores["test"][score], scores["test_wrong_video"][score]
    passed = right > wrong + OVER_WRONG_VIDEO
    return {"passed": passed, score: right, "wrong_video": wrong, "seconds": seconds}


def resumed_demo(folder: Path, unbroken: Future[Row]) -> Row:
    """The demo, stopped after a few steps and resumed, must end on the same weights."""
    _train("demo", folder / "resumed", "train.max_steps=5")
    _train("demo", folder / "resumed")
    unbroken.result()
    first, second = (RunFolder(folder / n).weights_file.read_bytes() for n in ("demo", "resumed"))
    return {"passed": first == second}
