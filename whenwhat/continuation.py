"""Whether a run that has begun can go on, with the settings and annotations now given."""

import logging

from input_pipeline import audit
from input_pipeline.annotations.splits import missing_files
from input_pipeline.config import SPLITS
from input_pipeline.experiment import Experiment, ExperimentConfig
from whenwhat import run_data
from whenwhat_core.config import as_plain_values, flatten, with_settings
from whenwhat_core.errors import InputError
from whenwhat_core.runs.checkpoints import has_checkpoints
from whenwhat_core.runs.folder import RunFolder

logger = logging.getLogger(__name__)

# Changing one of these reopens a finished run.
SCHEDULE = frozenset(["train.epochs", "train.max_steps", "train.patience"])
# These may change when a run is resumed.
HARMLESS = SCHEDULE | {
    *("train.checkpoint_every", "train.parallelism", "train.accumulation", "train.shard_optimizer"),
    *("train.steps_per_dispatch", "train.resident_share"),
    "train.deterministic",
    *("data.source", "data.tfds_dir", "data.published"),
}
# Settings whose defaults were others in format 1, as (then, now). A run with the first pair of a
# group is of that config.
_EARLIER_DEFAULTS: list[dict[str, tuple[object, object]]] = [
    {  # :paper
        "model.queries": ("learned", "anchored"),
        "model.expansion": (4, 2),
        "model.centre": (False, True),
        "train.learning_rate": (3e-3, 1e-3),  # in the demo
    },
    {"data.held_out": (0.1, 0.0)},  # custom
    {"train.epochs": (12, 0)},
    {"decode.consensus": (False, True), "decode.beam": (1, 4), "decode.no_repeat": (0, 3)},
]


def _own_settings(kind: type[Experiment], run: RunFolder) -> dict[str, object]:
    return flatten(as_plain_values(kind.read_config(run)))


def with_own_defaults(
    kind: type[Experiment], run: RunFolder, config: ExperimentConfig
) -> ExperimentConfig:
    """A run keeps the defaults that it began with, so that its old command still resumes it."""
    own, given = _own_settings(kind, run), flatten(as_plain_values(config))
    kept = []
    for group in _EARLIER_DEFAULTS if run.read_manifest().began_in_format == 1 else ():
        fitting = [name for name, pair in group.items() if (own.get(name), given.get(name)) == pair]
        kept += fitting if next(iter(group)) in fitting else []
    if kept:
        logger.info("Keeping the run's own %s.", ", ".join(f"{n}={own[n]}" for n in kept))
    kept += [name for name in kind.sized_settings if not given[name]]
    return with_settings(config, {name: own[name] for name in kept})


def _changed_settings(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> set[str]:
    """The names of the settings that differ from the run's. Refuses any that is harmful."""
    old, new = _own_settings(kind, run), flatten(as_plain_values(config))
    if new["train.batch_scale"] in (0, old["train.batch_scale"] or 1):
        del new["train.batch_scale"]  # the run keeps its own
    changed = {name for name in new if old[name] != new[name]}
    if harmful := sorted(changed - HARMLESS):
        lines = "".join(f"\n  {name}: {old[name]!r} -> {new[name]!r}" for name in harmful)
        raise InputError(
            f"{run.folder} holds a run with other settings:{lines}\n"
            "Choose another --workdir, or go back to those settings to resume."
        )
    return changed


def _results_are_current(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> bool:
    """Refuses changed train or val annotations. New test annotations only need scoring again."""
    data = kind.demo_paths(config.data, run)
    if missing_files(data, SPLITS):  # a finished run stands without its data
        return True
    with audit.collect(quietly=True):
        splits = run_data.own_splits(kind, run, data)
    run_data.require_unchanged(splits, run)
    record = run.read_data_record()
    return not record or record.test_digest == run_data.digest_of_test(splits)


def is_finished(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> bool:
    """Of a run that has begun. Refuses settings and annotations that it cannot go on with."""
    prolonged = SCHEDULE & _changed_settings(kind, run, config)
    has_results = run.metrics_file.exists() and run.weights_file.exists()
    if has_results and not prolonged and _results_are_current(kind, run, config):
        return True
    if run.weights_file.exists() and not has_checkpoints(run):
        raise InputError(
            f"{run.folder} has no checkpoints left to go on from. Start from its weights in "
            f"another --workdir, with --config.train.init_from={run.folder}."
        )
    return False
