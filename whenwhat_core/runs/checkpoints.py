"""Orbax checkpoints: the latest whole states to resume from, and the best weights on val.

The leader writes them from host memory, so a checkpoint is the same whatever devices made it.
"""

import contextlib
import logging
import math
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
from jax.experimental import multihost_utils
from orbax.checkpoint import utils as ocp_utils
from orbax.checkpoint import v1 as ocp

from whenwhat_core.devices import hosts
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import in_bucket, real
from whenwhat_core.runs.folder import FORMAT, RunFolder
from whenwhat_core.runs.migrations import saved_form, upgrade_state, with_formula_terms
from whenwhat_core.training.task import Params, State

logger = logging.getLogger(__name__)

# Checkpoints kept in each folder, so that one is left when the newest is damaged.
KEPT = 2


class Saved(NamedTuple):
    step: int
    tree: chex.ArrayTree
    notes: dict[str, Any]


def _alone() -> ocp.Context:
    """An Orbax context in which this host reads or writes without waiting for the others."""
    context, host = ocp.Context(), jax.process_index()
    context.multiprocessing.primary_host = host
    context.multiprocessing.active_processes = {host}
    return context


def saved_steps(folder: Path) -> list[int]:
    """The steps of the finished checkpoints in a folder, oldest first."""
    return sorted(ocp_utils.checkpoint_steps(folder)) if folder.exists() else []


def has_checkpoints(run: RunFolder) -> bool:
    return bool(saved_steps(run.latest) or saved_steps(run.best))


def _checksum(tree: chex.ArrayTree) -> int:
    """Orbax does not notice a changed byte."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))


def _newest_whole(folder: Path, like: State | None = None) -> Saved | None:
    """Without `like`, or from format 1, the tree is nested dicts and lists."""
    steps = saved_steps(folder)
    for step in reversed(steps):
        path = real(folder) / str(step)
        try:
            with _alone():
                notes = {"format": 1} | ocp.metadata(path).custom_metadata
                tree = ocp.load(path, like and saved_form(like, notes["format"]))
            if notes["checksum"] == _checksum(tree):
                return Saved(step, tree, notes)
            cause = "its checksum differs"
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file
            cause = str(error)[:200]
        logger.warning("The checkpoint %s is damaged: %s", path, cause)
    if steps:
        raise InputError(
            f"Every checkpoint in {folder} is damaged. Restore that folder from a copy, or choose "
            "another --workdir."
        )
    return None


def read_best(run: RunFolder) -> Params:
    """The weights that scored best on val, as saved. The run may be training meanwhile."""
    if not (saved := _newest_whole(run.best)):
        raise InputError(f"{run.folder} has no weights yet. Let it train for an epoch.")
    return saved.tree


def _on_host(leaf: jax.Array | np.ndarray) -> np.ndarray:
    if isinstance(leaf, np.ndarray) or leaf.is_fully_replicated or leaf.is_fully_addressable:
        return np.array(leaf)
    return multihost_utils.process_allgather(leaf, tiled=True)


class _Series:
    """One folder of checkpoints. Every host makes the same calls, and the leader writes."""

    def __init__(self, folder: Path, found: Saved | None) -> None:
        self._folder, self._writer = folder, None
        if not hosts.is_leader():
            return
        for step in saved_steps(folder):
            if found and step > found.step:  # damaged, and in the way of saving that step again
                aside = f"damaged-{folder.name}-{step}-{time.time_ns()}"
                (folder / str(step)).rename(folder.with_name(aside))
        self._writer = ocp.training.Checkpointer(
            real(folder),
            context=_alone(),
            preservation_policy=ocp.training.preservation_policies.LatestN(KEPT),
            cleanup_tmp_directories=True,
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # as above
            self._writer = None
            guess = "" if in_bucket(self._folder) else " Is the disk full?"
            raise InputError(
                f"Cannot write a checkpoint in {self._folder}.{guess} The earlier ones "
                f"are whole, and the same command resumes. The cause: {str(error)[:300]}"
            ) from None

    def save(self, step: int, tree: chex.ArrayTree, **notes: float) -> None:
        tree = jax.tree.map(_on_host, tree)
        if self._writer:
            notes |= {"checksum": _checksum(tree), "format": FORMAT}
            with self._explaining():
                self._writer.save_async(step, tree, force=True, custom_metadata=notes)

    def wait(self) -> None:
        if self._writer:
            with self._explaining():
                self._writer.wait()

    def close(self) -> None:
        self.wait()
        if self._writer:
            self._writer.close()


class Checkpoints:
    """Saves in the background; `close` waits for that."""

    def __init__(self, run: RunFolder, like: State) -> None:
        with hosts.leader_first():
            blank = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
            latest, best = _newest_whole(run.latest, blank), _newest_whole(run.best)
            self._latest, self._best = _Series(run.latest, latest), _Series(run.best, best)
        self.restored: State | None = latest.tree if latest else None
        if latest and latest.notes["format"] == 1:
            self.restored = upgrade_state(latest.tree, like)
        elif latest and latest.notes["format"] == 2:
            self.restored = latest.tree._replace(
                constants=with_formula_terms(latest.tree.constants)
            )
        # After a crash the best may be ahead of the latest. Training repeats exactly, so it holds.
        self.best_step = best.step if best else -1
        self.best_quality = best.notes["quality"] if best else -math.inf

    def save_latest(self, step: int, state: State) -> None:
        self._best.wait()  # a resumed run must not skip a best that was never written
        self._latest.save(step, state)

    def offer_best(self, step: int, weights: Params, quality: float) -> None:
        if quality > self.best_quality and step > self.best_step:
            self.best_step, self.best_quality = step, quality
            self._best.save(step, weights, quality=quality)

    def close(self) -> None:
        try:
            self._best.close()
        finally:
            self._latest.close()
