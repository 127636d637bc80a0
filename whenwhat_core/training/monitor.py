"""Adding up losses, and telling a person how training is going."""

import logging
import math
import time
from collections import Counter
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from whenwhat_core.errors import first_few
from whenwhat_core.training.scores import Scores
from whenwhat_core.training.step import StepResult, Trainer

logger = logging.getLogger(__name__)

# Training stops when this many steps in a row are not finite.
MOST_SKIPPED = 10


class TrainingMonitor:
    """Shows a progress bar on a terminal, logs a line for each epoch, and notices failing steps."""

    def __init__(self, trainer: Trainer, step: int, last: int) -> None:
        self._trainer, self._last = trainer, last
        self._bar = tqdm(initial=step, total=last, unit="step", leave=False, disable=None)
        self._pending: list[tuple[StepResult, int]] = []
        # The latest consecutive skipped steps, each with its examples that were not finite.
        self.failing: list[tuple[int, np.ndarray]] = []
        self._epoch: Any = Counter()
        self._since = time.perf_counter()
        self._compiled: tuple[int, float] | None = None  # the step and time of the first summary

    def add(self, result: StepResult, count: int) -> None:
        """Counts a dispatch's steps, without waiting for their result."""
        self._pending.append((result, count))
        self._bar.update(count)

    def summary(self, step: int) -> dict[str, float]:
        """Waits for the steps since the last summary, and returns their means."""
        results = [o for each, count in jax.device_get(self._pending) for o in each.unstack(count)]
        self._count_skipped(step - len(results), results)
        total = jax.tree.map(lambda *each: float(sum(each)), *(each.loss for each in results))
        now = time.perf_counter()
        seconds, self._since, self._pending = now - self._since, now, []
        if self._compiled:
            self._epoch.update(timed=total.items, seconds=seconds)
        self._compiled = self._compiled or (step, now)
        self._epoch.update(loss=total.sums["loss"], count=total.items)
        line = {name: value / max(total.items, 1) for name, value in total.sums.items()}
        rate = total.items / seconds
        self._bar.set_postfix_str(f"loss {line['loss']:.3f}, {rate:,.0f} sentences/s")
        return line | {
            "epoch": step / self._trainer.steps_per_epoch,
            "learning_rate": float(results[-1].learning_rate),
            "per_second": rate,
        }

    def _count_skipped(self, first: int, results: list[StepResult]) -> None:
        for step, result in enumerate(results, first):
            if result.skipped:
                self.failing.append((step, np.asarray(result.not_finite)))
            elif len(self.failing) < MOST_SKIPPED:
                self.failing = []
        if skipped := [step + 1 for step, each in enumerate(results, first) if each.skipped]:
            logger.warning("Skipped steps that were not finite: %s", first_few(skipped))

    def headline(self, scores: Scores) -> str:
        return "  ".join(f"{name} {scores[name]:.1f}" for name in self._trainer.task.headline)

    def end_epoch(self, step: int, scores: Scores) -> None:
        trainer, totals = self._trainer, self._epoch
        parts = [
            f"epoch {math.ceil(step / trainer.steps_per_epoch)}/{trainer.config.epochs}",
            f"loss {totals['loss'] / max(totals['count'], 1):.3f}",
            "val",
            self.headline(scores),
        ]
        self._epoch, self._since = Counter(), time.perf_counter()
        if self._compiled and totals["seconds"]:
            first, began = self._compiled
            left = (self._since - began) / (step - first) * (self._last - step)
            parts.append(f"{totals['timed'] / totals['seconds']:,.0f} sentences/s")
            parts.append(f"{tqdm.format_interval(left)} left")
        logger.info("  ".join(parts))

    def close(self) -> None:
        self._bar.close()
