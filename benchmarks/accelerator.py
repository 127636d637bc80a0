"""The first thing to run on a GPU: checks, both demos, and rates, within ten minutes.

Everything is compiled side by side first, and then timed one thing at a time. On a CPU the same
code runs on very small models, which shows only that it works.
"""

import functools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks import accelerator_checks as checks
from benchmarks import accelerator_rates as rates
from benchmarks import generated
from benchmarks.models import peak, prepared
from benchmarks.timing import Row
from whenwhat.checking import Checked
from whenwhat_core.devices.compilation import on_cpu
from whenwhat_core.devices.mesh import Replicas

# Nothing is begun after this many seconds, so the most useful rows come first.
LAST_START = 540

_SMALL = {"model__width": 32, "model__heads": 2, "train__steps_per_dispatch": 2}
_SMALL_HLGT = _SMALL | {"model__local_level": False, "model__global_level": False}
_SMALL_GEBC = _SMALL | {"model__layers": 1, "data__max_words": 4}


class _Models:
    """Configs on generated data."""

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
        return prepared(name, data, self._folder, **settings)


def _rows(folder: Path, pool: ThreadPoolExecutor) -> Iterator[tuple[str, Callable[[], Row]]]:
    """Each row's name, and what measures it. The work for all of them starts here."""
    demos = {name: pool.submit(checks.demo, name, folder) for name in checks.DEMOS}
    resumed = pool.submit(checks.resumed_demo, folder, demos["demo"])
    model, papers = _Models(folder), {"hlgt": "activitynet:paper", "gebc": "kinetics_gebc:paper"}
    cases = {label: model(name) for label, name in papers.items()}
    cases["hlgt_default"] = model("activitynet")
    timed = {label: pool.submit(rates.Model, checked) for label, checked in cases.items()}
    agreements = {}
    for label, name in papers.items():
        half, full = (model(name, train__precision=p) for p in ("bfloat16", "float32"))
        agreements[label] = pool.submit(checks.Agreement, half, full, pool)

    yield "true_float32", checks.true_float32
    for label, each in agreements.items():
        yield f"{label}_bfloat16", lambda each=each: each.result().row()  # type: ignore[misc]
    yield from ((f"train_{name}", each.result) for name, each in demos.items())
    yield "resumes_exactly", resumed.result

    for future in timed.values():
        future.exception()  # waits, so that nothing else runs while a rate is measured
    rate = functools.cache(peak)
    yield "peak", lambda: {"operations_per_second": rate(), "devices": jax.device_count()}
    for label, own in timed.items():
        yield f"{label}_train", lambda own=own: own.result().training(rate())  # type: ignore[misc]
        yield f"{label}_predict", lambda own=own: own.result().prediction()  # type: ignore[misc]
    yield "siglip_network", lambda: rates.image_tower(rate())
    yield "siglip_index", lambda: rates.indexing(folder)

    if jax.default_backend() != "gpu":
        return

    def with_setting(**setting: bool) -> Row:
        return rates.Model(model(papers["hlgt"], **setting), predicts=False).training(rate())

    yield "hlgt_fused_attention", lambda: agreements["hlgt"].result().row(fused_attention=True)
    yield "hlgt_train_fused_attention", lambda: with_setting(train__fused_attention=True)
    yield "hlgt_train_autotuned", lambda: with_setting(train__deterministic=False)


def accelerator(folder: Path) -> Iterator[Row]:
    """A row that fails does not stop the others. The exit status says whether any did."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the demos share the device
    began, failed = time.monotonic(), []
    with ThreadPoolExecutor(16) as pool:
        for name, measure in _rows(folder, pool):
            row: Row = {"skipped": "out of time"}
            if on_cpu() or time.monotonic() - began < LAST_START:
                try:
                    row = measure()
                except Exception as error:
                    row = {"passed": False, "error": f"{type(error).__name__}: {error}"[-2000:]}
            failed += [] if row.get("passed", True) else [name]
            yield row | {"name": name, "elapsed": time.monotonic() - began}
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
