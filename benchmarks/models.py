"""Training and prediction for both models, from prepared features to the finished answer."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import whenwhat
from benchmarks import generated, operations
from benchmarks.timing import Row, fastest
from input_pipeline.batching.loader import Loader
from whenwhat.checking import Checked, check_data, resolve
from whenwhat.evaluation import Predictor
from whenwhat.training import first_params
from whenwhat_core.devices.compilation import compiled, on_cpu
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.nn.precision import compute_dtype
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.training.step import StepResult, Trainer
from whenwhat_core.training.stepper import Stepper
from whenwhat_core.training.task import Params


def peak() -> float:
    """Operations a second of a large matrix product in the models' precision, on all devices."""
    size = 2048 if on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), compute_dtype("auto"))
    products = jax.jit(jnp.matmul), compiled(jnp.matmul)
    seconds = min(fastest(functools.partial(each, matrix, matrix), 4) for each in products)
    return jax.device_count() * 2 * size**3 / seconds


def prepared(name: str, data: dict[str, Any], folder: Path, **settings: Any) -> Checked:
    config = whenwhat.load_config(name)
    config.data.update(data)
    config.update_from_flattened_dict({k.replace("__", "."): v for k, v in settings.items()})
    return check_data(*resolve(config), RunFolder(folder), begun=False)


def examples_in(batch: Any) -> list[Any]:
    merged = jax.tree.map(np.concatenate, jax.device_get(batch))
    count = len(jax.tree.leaves(merged)[0])
    return [jax.tree.map(lambda x, n=n: x[n], merged) for n in range(count)]


def _row(
    name: str, items: float, needed: float, seconds: float, peaks: list[float], **more: float
) -> Row:
    """`peaks` are from between the timed passes, since a machine's speed drifts."""
    rates = {"per_second": items / seconds, "share_of_peak": needed / seconds / max(peaks)}
    return {"name": name, **rates, "operations_each": needed / items, "peak": max(peaks), **more}


def training(name: str, checked: Checked, params: Params, steps: int | None) -> Row:
    """Times that many steps, spread evenly over an epoch's shapes, or else the whole epoch.

    The fastest of three passes counts, loading included.
    """
    experiment, config = checked.experiment, checked.experiment.config.train.scaled()
    replicas = Replicas.for_config(config)
    loader = Loader(checked.splits["train"], replicas, config.batch_size, seed=0)
    per_epoch = loader.steps_per_epoch
    trainer = Trainer(experiment.task, config, 0, per_epoch, params)
    stepper, chosen = Stepper(trainer, replicas, loader, trainer.init()), [*range(per_epoch)]
    if steps:
        by_shape = sorted(chosen, key=loader.shape)
        chosen = [by_shape[int((n + 0.5) * per_epoch / steps)] for n in range(steps)]
    stepper.compile(chosen)
    dispatches: list[tuple[StepResult, int]] = []

    def one_pass() -> object:
        dispatches[:] = stepper.run(chosen, lambda _: False)
        return dispatches

    times, peaks = [], []
    for _ in range(3):
        times.append(fastest(one_pass, 1, warm=False))
        peaks.append(peak())
    results = [each for stack, count in jax.device_get(dispatches) for each in stack.unstack(count)]
    count = getattr(operations, experiment.task_name)
    return _row(
        name,
        sum(int(result.loss.items) for result in results),
        sum(count(experiment, examples_in(batch), True) for batch in loader.batches(chosen)),
        min(times),
        peaks,
        passed=not any(result.skipped for result in results),
        batch=config.batch_size,
        parameters=sum(weight.size for weight in jax.tree.leaves(params)),
    )


def prediction(name: str, checked: Checked, params: Params) -> Row:
    """Times the whole val split, with the choice of spans or the words' decoding."""
    experiment, val = checked.experiment, checked.splits["val"]
    predictor = Predictor([experiment])
    weights = [predictor.place(params)]
    count = len(predictor.predict(weights, val))
    times, peaks = [], [peak()]
    for _ in range(2):
        times.append(fastest(lambda: predictor.predict(weights, val), 1, warm=False))
        peaks.append(peak())
    loader = Loader(val, Replicas(), experiment.config.train.batch_size)
    examples = [
        e for batch in loader.batches(range(loader.steps_per_epoch)) for e in examples_in(batch)
    ]
    needed = getattr(operations, experiment.task_name)(experiment, examples, False)
    items = count * (3 if experiment.task_name == "captioning" else 1)
    return _row(name, items, needed, min(times), peaks)


def both(name: str, checked: Checked, steps: int, suffix: str = "") -> Iterator[Row]:
    params = first_params(checked.experiment, checked.splits["train"])
    yield training(f"{name}_train{suffix}", checked, params, steps if on_cpu() else 10 * steps)
    yield prediction(f"{name}_predict{suffix}", checked, params)


def paper_hlgt(folder: Path, **settings: Any) -> Checked:
    sizes = {"train": 400, "val": 80} if on_cpu() else {"train": 1500, "val": 1500}
    data = generated.grounding(folder / "activitynet", generated.SETS["activitynet"], **sizes)
    return prepared("activitynet:paper", data, folder, **settings)


def captioner(folder: Path, config: str, **settings: Any) -> Checked:
    data = generated.captioning(folder / "gebc", train=6000, val=200 if on_cpu() else 2000)
    return prepared(config, data, folder, **settings)


def paper(folder: Path) -> Iterator[Row]:
    """Both models at their papers' sizes and batch sizes."""
    yield from both("hlgt", paper_hlgt(folder), steps=6)
    yield from both("gebc", captioner(folder, "kinetics_gebc:paper"), steps=3)


def grounding(folder: Path) -> Iterator[Row]:
    """The default HLGT, on short videos and on long ones."""
    for name, videos in {"charades_sta": (2000, 500), "tacos": (24, 12)}.items():
        data = generated.grounding(
            folder / name, generated.SETS[name], train=videos[0], val=videos[1]
        )
        yield from both("hlgt", prepared(name, data, folder), steps=24, suffix=f"_{name}")


def captioning(folder: Path) -> Iterator[Row]:
    """The default captioner, at its own width and at the paper's."""
    yield from both("gebc", captioner(folder, "kinetics_gebc"), steps=3, suffix="_default")
    wide = captioner(folder, "kinetics_gebc", model__width=768, model__heads=12)
    yield from both("gebc", wide, steps=3, suffix="_default_768")
