"""Very small models on the demo world, trained in this process or in real ones."""

import json
import os
import socket
import subprocess
import sys
import time

from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.weights import load_weights

SMALL = {
    "data.demo_videos": 60,
    "model.width": 16,
    "model.heads": 2,
    "model.max_rows": 24,
    "model.local_level": False,
    "model.global_level": False,
    "model.decoder_layers": 0,
    "model.dropout": 0.1,
    "model.feature_dropout": 0.1,
    "loss.cycle": "none",
    "train.epochs": 6,
    "train.learning_rate": 0.02,
    "train.checkpoint_every": 25,
}
SMALL_CAPTIONER = {
    "data.demo_videos": 12,
    "model.width": 16,
    "model.layers": 1,
    "model.dropout": 0.1,
    "train.batch_size": 24,
    "train.epochs": 2,
}


def command(folder, config="demo", **changes):
    values = SMALL if config == "demo" else SMALL_CAPTIONER
    values = values | {name.replace("__", "."): value for name, value in changes.items()}
    flags = [f"--config.{name}={value}" for name, value in values.items()]
    return ["train", f"--config={config}", f"--workdir={folder}", *flags]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def weights(folder):
    return load_weights(RunFolder(folder))


def snapshot(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: path.stat().st_mtime_ns for path in files}


def start(arguments, *, devices=1, setup="", **environment):
    """A real process. `setup` is Python that it runs first."""
    program = f"{setup}\nfrom whenwhat.cli import main\nraise SystemExit(main())"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=os.environ
        | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def hosts(arguments, devices=2, each=({}, {})):
    """Two real processes that work as one, on loopback. `each` adds to their environments."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    flags = [*arguments, address, "--processes=2"]
    return [start([*flags, f"--process-id={n}"], devices=devices, **each[n]) for n in (0, 1)]


def finish(process, status=0):
    """Its standard output and error. One that hangs is ended."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert status is None or process.returncode == status, err
    return out, err


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise AssertionError(process.communicate()[1])
        time.sleep(0.001)


def has_logged(folder, steps):
    history = folder / "history.jsonl"
    return lambda: history.exists() and f'"step": {steps},' in history.read_text()
