"""The one training loop."""

import contextlib
import logging
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
from tqdm import tqdm

from whenwhat_core.checkpoints import Checkpoints
from whenwhat_core.errors import InputError
from whenwhat_core.history import History
from whenwhat_core.mesh import Replicas
from whenwhat_core.run import Run
from whenwhat_core.step import State, Trainer
from whenwhat_core.task import Batches, Loss, Params, Scores

logger = logging.getLogger(__name__)

# Losses are read back from the devices at most this many steps apart.
LOG_EVERY = 100


def fit(
    trainer: Trainer,
    replicas: Replicas,
    batches: Batches,
    validate: Callable[[Params], Scores],
    run: Run,
) -> None:
    """Trains from the run's latest checkpoint, or from the start, and keeps the best weights."""
    config, per_epoch = trainer.config, trainer.steps_per_epoch
    last = min(config.epochs * per_epoch, config.max_steps or config.epochs * per_epoch)
    train_step = replicas.map(trainer.step, updates_state=True)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(run)))
        state = _first_state(trainer, replicas, batches.example(), checkpoints)
        step = int(state.step)
        history = stack.enter_context(contextlib.closing(History(run, step)))
        bar = stack.enter_context(
            tqdm(initial=step, total=last, unit="step", smoothing=0.05, leave=False, disable=None)
        )

        def out_of_patience() -> bool:
            return 0 < config.patience * per_epoch <= step - checkpoints.best_step

        if step >= last or (step % per_epoch == 0 and out_of_patience()):
            return
        losses: list[Loss] = []
        logged_at = epoch_began = time.perf_counter()
        for batch in batches.batches(step, last):
            state, loss = train_step(state, batch)
            losses.append(loss)
            step += 1
            bar.update()
            scoring = step % per_epoch == 0 or step == last
            saving = step % config.checkpoint_every == 0
            if not (scoring or saving or step % LOG_EVERY == 0):
                continue

            line, count = _mean_losses(losses, step)
            rate = count / (time.perf_counter() - logged_at)
            line |= {"epoch": step / per_epoch, "per_second": rate}
            line["learning_rate"] = trainer.learning_rate(step - 1)
            bar.set_postfix_str(f"loss {line['loss']:.3f}, {rate:,.0f} sentences/s", refresh=False)
            if scoring:
                scores = validate(state.weights)
                quality = statistics.fmean(scores[name] for name in trainer.task.headline)
                checkpoints.offer_best(step, state.weights, quality)
                line |= {f"val/{name}": value for name, value in scores.items()}
                left = (time.perf_counter() - epoch_began) * (last - step) / per_epoch
                _report_epoch(trainer, line, left)
                epoch_began = time.perf_counter()
            history.write(step, line)
            stopping = scoring and (step == last or out_of_patience())
            if saving or stopping:
                checkpoints.save_latest(step, state)
            if stopping:
                break
            losses, logged_at = [], time.perf_counter()

    if step < last:
        logger.info("Stopping early: no better on val for %d epochs.", config.patience)
    logger.info("The best weights on val are those of step %d.", checkpoints.best_step)


def _first_state(
    trainer: Trainer, replicas: Replicas, example: Any, checkpoints: Checkpoints
) -> State:
    init = jax.jit(trainer.init, out_shardings=replicas.replicated)
    shapes = init.eval_shape(example)
    size = sum(weight.size for weight in jax.tree.leaves(shapes.params))
    devices = f"{replicas.count} x {jax.devices()[0].device_kind}"
    logger.info("%.1fM parameters on %s. The first step compiles.", size / 1e6, devices)
    state = checkpoints.restore(shapes, replicas.replicated)
    if state is None:
        return init(example)
    logger.info("Resuming from step %d.", state.step)
    return state


def _mean_losses(losses: list[Loss], step: int) -> tuple[dict[str, float], float]:
    total = jax.tree.map(lambda *values: float(sum(values)), *jax.device_get(losses))
    if not math.isfinite(total.sums["loss"]):
        raise InputError(f"The loss is not finite by step {step}. Lower train.learning_rate.")
    return {name: value / max(total.count, 1) for name, value in total.sums.items()}, total.count


def _report_epoch(trainer: Trainer, line: dict[str, float], seconds_left: float) -> None:
    scores = "  ".join(f"{name} {line[f'val/{name}']:.1f}" for name in trainer.task.headline)
    logger.info(
        f"epoch {math.ceil(line['epoch'])}/{trainer.config.epochs}  loss {line['loss']:.3f}  "
        f"val {scores}  {line['per_second']:,.0f} sentences/s  "
        f"{tqdm.format_interval(seconds_left)} left"
    )
