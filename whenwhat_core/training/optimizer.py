"""The learning rate's schedule and the optimiser, from `config.train`."""

import inspect
import operator

import jax
import optax

from whenwhat_core.config import TrainConfig
from whenwhat_core.errors import InputError
from whenwhat_core.training.task import BACKBONES, Params

_EXAMPLE = "config.train.optimizer = lambda schedule: optax.lion(schedule, b1=0.95)"


def learning_rate_schedule(config: TrainConfig, steps_per_epoch: int) -> optax.Schedule:
    """A linear warm-up to the peak, then a linear decay to 0."""
    total, peak = config.epochs * steps_per_epoch, config.learning_rate
    warmup = int(config.warmup * total)
    decay = optax.linear_schedule(peak, 0.0, total - warmup)
    if not warmup:
        return decay
    rise = optax.linear_schedule(peak / (warmup + 1), peak, warmup)
    return optax.join_schedules([rise, decay], [warmup])


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def _by_name(name: str, schedule: optax.Schedule, weight_decay: float) -> object:
    """One of Optax's optimisers. If it has weight decay, that applies to matrices only."""
    try:
        factory = operator.attrgetter(name)(optax)
        accepted = inspect.signature(factory).parameters
        masks = [each for each in ("mask", "weight_decay_mask") if each in accepted]
        decay = {"weight_decay": weight_decay} if "weight_decay" in accepted else {}
        return factory(learning_rate=schedule, **decay, **dict.fromkeys(masks, _matrices))
    except (AttributeError, TypeError):
        raise InputError(
            f"train.optimizer: Optax has no optimiser {name!r} that needs only a learning rate. "
            f"Name one such as adamw, lion or sgd, or in the config file write\n  {_EXAMPLE}"
        ) from None


def build_optimizer(config: TrainConfig, schedule: optax.Schedule) -> optax.GradientTransformation:
    optimizer = config.optimizer
    if isinstance(optimizer, str):
        optimizer = _by_name(optimizer, schedule, config.weight_decay)
    elif callable(optimizer):
        optimizer = optimizer(schedule)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError(f"train.optimizer must give an Optax optimiser, as in\n  {_EXAMPLE}")
    slower = optax.scale(config.backbone_learning_rate / config.learning_rate)
    return optax.chain(
        optimizer, optax.masked(slower, lambda params: {n: n == BACKBONES for n in params})
    )
