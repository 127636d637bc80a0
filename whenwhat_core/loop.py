"""The one training loop."""

import contextlib
import logging
import math
import statistics
from collections.abc import Callable
from typing import Any

import jax

from whenwhat_core.checkpoints import Checkpoints
from whenwhat_core.errors import InputError
from whenwhat_core.history import History
from whenwhat_core.mesh import Replicas
from whenwhat_core.progress import Progress
from whenwhat_core.run import Run
from whenwhat_core.step import State, Trainer
from whenwhat_core.task import Batches, Params, Scores

logger = logging.getLogger(__name__)

# Reading a loss back stalls the devices, so it is done only at these steps and then this often.
FIRST_LOGS, LOG_EVERY = (1, 2, 5, 10, 20, 50), 100


def fit(
    trainer: Trainer,
    replicas: Replicas,
    batches: Batches,
    validate: Callable[[Params], Scores],
    run: Run,
    pretrained: dict[str, Params],
) -> None:
    """Trains from the run's latest checkpoint, or from the start, and keeps the best weights."""
    config, per_epoch = trainer.config, trainer.steps_per_epoch
    last = min(config.epochs * per_epoch, config.max_steps or config.epochs * per_epoch)
    train_step = replicas.map(trainer.step, updates_state=True)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(run)))
        state = _first_state(trainer, replicas, (batches.example(), pretrained), checkpoints)
        step = int(state.step)
        history = stack.enter_context(contextlib.closing(History(run, step)))
        progress = stack.enter_context(contextlib.closing(Progress(trainer, step, last)))

        def out_of_patience() -> bool:
            waited = step - checkpoints.best_step
            return step % per_epoch == 0 and 0 < config.patience * per_epoch <= waited

        if step >= last or out_of_patience():
            return
        for batch in batches.batches(step, last):
            state, loss = train_step(state, batch)
            progress.add(loss)
            step += 1
            scoring = step % per_epoch == 0 or step == last
            saving = step % config.checkpoint_every == 0
            if not (scoring or saving or step in FIRST_LOGS or step % LOG_EVERY == 0):
                continue

            line = progress.summary(step)
            if not math.isfinite(line["loss"]):
                raise InputError(f"The loss is not finite by step {step}. Lower the learning rate.")
            if scoring:
                scores = validate(state.weights)
                quality = statistics.fmean(scores[name] for name in trainer.task.headline)
                checkpoints.offer_best(step, state.weights, quality)
                line |= {f"val/{name}": value for name, value in scores.items()}
                progress.end_epoch(step, scores)
            history.write(step, line)
            stopping = step == last or out_of_patience()
            if saving or stopping:
                checkpoints.save_latest(step, state)
            if stopping:
                break

    if step < last:
        logger.info("Stopping early: no better on val for %d epochs.", config.patience)
    logger.info("The best weights on val are those of step %d.", checkpoints.best_step)


def _first_state(
    trainer: Trainer, replicas: Replicas, inputs: tuple[Any, ...], checkpoints: Checkpoints
) -> State:
    init = jax.jit(trainer.init, out_shardings=replicas.replicated)
    shapes = init.eval_shape(*inputs)
    size = sum(weight.size for weight in jax.tree.leaves(shapes.params))
    devices = f"{replicas.count} x {jax.devices()[0].device_kind}"
    logger.info("%.1fM parameters on %s. The first step compiles.", size / 1e6, devices)
    state = checkpoints.restore(shapes, replicas.replicated)
    if state is None:
        return init(*inputs)
    logger.info("Resuming from step %d.", state.step)
    return state
