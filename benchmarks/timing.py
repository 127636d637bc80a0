"""Timing calls and whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

Row = dict[str, Any]  # a `name`, and the figures measured


def fastest(call: Callable[[], Any], repeats: int, *, warm: bool = True) -> float:
    """The seconds of the fastest call. With `warm`, a first call is not counted."""
    times = []
    for _ in range(repeats + warm):
        began = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
    return min(times[warm:])


def timed(name: str, seconds: float, items: float = 1, **more: Any) -> Row:
    return {"name": name, "per_second": items / seconds, "seconds": seconds, **more}


def start(*arguments: object, cache: Path) -> subprocess.Popen[str]:
    """`whenwhat` in a process of its own, which finds only what `cache` has."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    return subprocess.Popen(
        [sys.executable, "-m", "whenwhat", *map(str, arguments)],
        env=environment | {"WHENWHAT_CACHE": str(cache), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process: subprocess.Popen[str]) -> str:
    out, err = process.communicate()
    if process.returncode:
        raise RuntimeError(err)
    return out


def command(*arguments: object, cache: Path) -> float:
    return fastest(lambda: finish(start(*arguments, cache=cache)), 1, warm=False)


def flags(group: str, settings: dict[str, Any]) -> list[str]:
    return [f"--config.{group}.{name}={value}" for name, value in settings.items()]
