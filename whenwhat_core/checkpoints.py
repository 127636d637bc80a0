"""Orbax checkpoints: the latest whole states to resume from, and the best weights on val."""

import math
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from whenwhat_core.errors import InputError
from whenwhat_core.run import Run, saved_steps
from whenwhat_core.task import Params


def _checkpointer(folder: Path, keep: int) -> Any:
    return ocp.training.Checkpointer(
        folder.resolve(),
        preservation_policy=ocp.training.preservation_policies.LatestN(keep),
        cleanup_tmp_directories=True,
    )


def _placed(shapes: Any, sharding: jax.sharding.Sharding) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)


class Checkpoints:
    """Saves in the background; `close` waits for that."""

    def __init__(self, run: Run) -> None:
        self._latest = _checkpointer(run.latest, keep=2)
        self._best = _checkpointer(run.best, keep=1)
        # The best may be ahead of the latest after a crash. Training repeats exactly, so it stands.
        self.best_step, self.best_quality = 0, -math.inf
        if self._best.latest:
            self.best_step = self._best.latest.step
            self.best_quality = self._best.metadata().custom_metadata["quality"]

    def restore(self, shapes: Any, sharding: jax.sharding.Sharding) -> Any | None:
        """The latest state, if there is one, on whatever devices there are now."""
        if not self._latest.latest:
            return None
        return self._latest.load(abstract_state=_placed(shapes, sharding))

    def save_latest(self, step: int, state: Any) -> None:
        self._best.wait()  # a resumed run must not skip a best that was never written
        self._latest.save_async(step, state, force=True)

    def offer_best(self, step: int, weights: Params, quality: float) -> None:
        if quality > self.best_quality and step > self.best_step:
            self.best_step, self.best_quality = step, quality
            self._best.save_async(step, weights, force=True, custom_metadata={"quality": quality})

    def close(self) -> None:
        self._best.close()
        self._latest.close()


def load_best(run: Run, sharding: jax.sharding.Sharding | None = None) -> Params:
    """The weights that scored best on val. Reads only, so the run may be training meanwhile."""
    steps = saved_steps(run.best)
    if not steps:
        raise InputError(f"{run.folder} has no weights yet. Let it train for an epoch.")
    sharding = sharding or jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    path = run.best.resolve() / str(steps[-1])
    try:
        return ocp.load(path, _placed(ocp.metadata(path).metadata, sharding))
    except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file
        raise InputError(f"The weights in {path} are damaged: {str(error)[:200]}") from error
