"""The one training loop."""

import contextlib
import logging
import signal
import statistics
from collections.abc import Callable

import jax

from whenwhat_core.devices.interruption import Interruption
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError, Interrupted, first_few
from whenwhat_core.runs.checkpoints import Checkpoints
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.history import History
from whenwhat_core.training.monitor import MOST_SKIPPED, TrainingMonitor
from whenwhat_core.training.scores import Scores
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.stepper import Stepper
from whenwhat_core.training.task import Batches, Params, Task

logger = logging.getLogger(__name__)

# Reading a loss back stalls the devices, so it is done only at these steps and then this often.
FIRST_LOGS, LOG_EVERY = (1, 2, 5, 10, 20, 50), 100


def fit(
    trainer: Trainer,
    replicas: Replicas,
    batches: Batches,
    validate: Callable[[Params], tuple[Params, Scores]],
    run: RunFolder,
    *,
    score_start: bool = False,
) -> None:
    """Trains from the run's latest checkpoint, or from the start, and keeps the best weights.

    `validate` returns the weights as they are to be kept, with their scores on val. With
    `score_start`, the first weights compete too.
    """
    config, per_epoch = trainer.config, trainer.steps_per_epoch
    last = min(config.epochs * per_epoch, config.max_steps or config.epochs * per_epoch)
    size = sum(weight.size for weight in jax.tree.leaves(trainer.first_params))
    devices = f"{replicas.count} x {jax.devices()[0].device_kind}"
    logger.info("%.1fM parameters on %s. The first step compiles.", size / 1e6, devices)

    with contextlib.ExitStack() as stack:
        interruption = stack.enter_context(Interruption())
        state = trainer.init()
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(run, state)))
        if checkpoints.restored:
            state, checkpoints.restored = checkpoints.restored, None
            logger.info("Resuming from step %d.", state.step)
        step, stepper = int(state.step), Stepper(trainer, replicas, batches, state)
        del state
        history = stack.enter_context(contextlib.closing(History(run, step)))
        monitor = stack.enter_context(contextlib.closing(TrainingMonitor(trainer, step, last)))

        def finished() -> bool:
            waited = step - max(checkpoints.best_step, 0)
            return step >= last or (
                step % per_epoch == 0 and 0 < (config.patience or 0) * per_epoch <= waited
            )

        def score() -> Scores:
            weights, scores = validate(trainer.weights(stepper.state))
            checkpoints.offer_best(step, weights, quality(scores, trainer.task))
            return scores

        def pause(step: int) -> bool:
            periods = (per_epoch, config.checkpoint_every, LOG_EVERY)
            return step in (*FIRST_LOGS, last) or any(step % each == 0 for each in periods)

        if score_start and step == 0:
            logger.info("before the first step  val  %s", monitor.headline(score()))
        steps = range(step, step if finished() else last)
        stepper.compile(steps[:per_epoch])
        for results, count in stepper.run(steps, pause):
            monitor.add(results, count)
            step += count
            interrupted = interruption.reached()
            if not (pause(step) or interrupted):
                continue

            scoring = step % per_epoch == 0 or step == last
            saving = step % config.checkpoint_every == 0 or interrupted
            line = monitor.summary(step) | {"skipped_steps": int(stepper.state.skipped)}
            if len(monitor.failing) >= min(MOST_SKIPPED, last):
                raise InputError(_not_finite(monitor, batches))
            if scoring:
                scores = score()
                line |= {f"val/{name}": value for name, value in scores.items()}
                monitor.end_epoch(step, scores)
            history.write(step, line)
            # While steps fail, the weights may be to blame, and must not displace good ones.
            if finished() or interrupted or (saving and not monitor.failing):
                checkpoints.save_latest(step, stepper.state)
            if finished():
                break
            if interrupted:
                logger.info("Stopping at step %d. The same command resumes from there.", step)
                raise Interrupted(interruption.signal or signal.SIGTERM)

    if step < last:
        logger.info("Stopping early: no better on val for %d epochs.", config.patience)
    logger.info("The best weights on val are those of step %d.", checkpoints.best_step)


def quality(scores: Scores, task: Task) -> float:
    """The mean of the task's headline scores, by which the best checkpoint is chosen."""
    return statistics.fmean(scores[name] for name in task.headline)


def _not_finite(monitor: TrainingMonitor, batches: Batches) -> str:
    # If only the gradient is not finite, any example of the batch may be the cause.
    names = [
        name
        for step, not_finite in monitor.failing
        for name in batches.names(step, not_finite | ~not_finite.any())
    ]
    return (
        f"{len(monitor.failing)} steps in a row were not finite, from step "
        f"{monitor.failing[0][0] + 1}, with {first_few([*dict.fromkeys(names)], 10)}. Look at "
        "those examples, or lower train.learning_rate. The checkpoints from before are kept."
    )
