"""From a config to a finished run, whether the run is new or resumes."""

import contextlib
import io
import logging
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from input_pipeline import audit
from input_pipeline.annotations.splits import missing_files, require_files
from input_pipeline.batching.loader import Loader
from input_pipeline.config import SPLITS, ExperimentConfig
from input_pipeline.experiment import Dataset, Experiment
from whenwhat import run_data
from whenwhat.checking import check_data, earlier_run, resolve
from whenwhat.evaluation import Predictor
from whenwhat.settings import HARMLESS, SCHEDULE
from whenwhat_core.config import as_plain_values, flatten, with_settings
from whenwhat_core.devices import hosts
from whenwhat_core.devices.compilation import compiled, explaining_memory
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import read_json, replace_file, write_json, write_json_lines
from whenwhat_core.io.paths import local_or_gcs
from whenwhat_core.runs.checkpoints import has_checkpoints
from whenwhat_core.runs.folder import RunFolder
from whenwhat_core.runs.history import History
from whenwhat_core.runs.migrations import changed_defaults
from whenwhat_core.runs.relocation import guess_former_folder, relocated
from whenwhat_core.runs.weights import extend_vocabulary, load_best, load_weights, save_weights
from whenwhat_core.training.loop import fit, quality
from whenwhat_core.training.random import random_key
from whenwhat_core.training.scores import Scores
from whenwhat_core.training.step import Trainer
from whenwhat_core.training.task import Params

logger = logging.getLogger(__name__)


def train(settings: ConfigDict, workdir: str | Path) -> dict[str, Scores]:
    """Trains, or resumes, the run in `workdir`. Returns split -> score's name -> percent."""
    (kind, config), run = resolve(settings), RunFolder(local_or_gcs(workdir, "workdir"))
    leader = hosts.is_leader()
    if not (config.data.demo_videos or run.metrics_file.exists()):
        require_files(config.data, config.data.required)
    with run.lock() if leader else contextlib.nullcontext():
        with hosts.leader_first(), audit.collect() as findings:
            begun = not leader or run.weights_file.exists() or has_checkpoints(run)
            if begun:
                run.report_changes()
                config = with_own_choices(kind, run, config)
            finished = begun and is_finished(kind, run, config)
            checked = None if finished else check_data(kind, config, run, begun=begun)
            # Nothing is replaced before all the data has passed.
            if checked and leader:
                run.metrics_file.unlink(missing_ok=True)
                manifest = run.read_manifest() if begun else None
                checked.experiment.save(run, checked.data_digest, manifest)
                write_json(run.splits_file, checked.record)
                write_json(run.audit_file, findings)
        if not checked:
            logger.info("%s is already finished.", run.folder)
            return read_json(run.metrics_file, dict[str, Scores])
        with explaining_memory(checked.experiment.task.memory_settings):
            work = _train if checked.experiment.has_epochs else _fit_at_once
            return work(checked.experiment, checked.splits, run)


def _settings(config: ExperimentConfig) -> dict[str, object]:
    return flatten(as_plain_values(config.values()))


def with_own_choices(
    kind: type[Experiment], run: RunFolder, config: ExperimentConfig
) -> ExperimentConfig:
    """A run that has begun keeps its automatic settings, and the defaults that it began with."""
    own = _settings(kind.read_config(run))
    if "train.epochs" in config.unresolved and not config.train.patience:
        config = with_settings(config, {"train.patience": own["train.patience"]})
    config = config.resolved({name: value for name, value in own.items() if value is not None})
    given, names = _settings(config), changed_defaults(run.read_manifest().began_in_format)
    if kept := {name: own[name] for name in names if own.get(name) != given.get(name)}:
        logger.info("Keeping the run's own %s.", ", ".join(f"{n}={v}" for n, v in kept.items()))
    return with_settings(config, kept)


def _changed_settings(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> set[str]:
    """The names of the settings that differ from the run's. Refuses any that is not harmless."""
    old, new = _settings(kind.read_config(run)), _settings(config)
    changed = {name for name in new if old[name] != new[name]}
    if changed and config.data.train and not run.read_manifest().folder:
        # A run of format 1 or 2 cannot tell that it is a copy while the original data is there.
        former = guess_former_folder(str(old["data.train"]), run.folder)
        copied = relocated(old, former, run.folder)
        changed = {name for name in changed if copied[name] != new[name]}
    if harmful := sorted(changed - HARMLESS):
        lines = "".join(f"\n  {name}: {old[name]!r} -> {new[name]!r}" for name in harmful)
        raise InputError(
            f"{run.folder} holds a run with other settings:{lines}\nChoose another --workdir. "
            "Or, to resume, give the settings on the left, as --config.NAME=VALUE."
        )
    return changed


def _results_are_current(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> bool:
    """Refuses changed train or val annotations. New test annotations only need scoring again."""
    data = config.data.in_demo(run.demo_data)
    if missing_files(data, SPLITS):  # a finished run stands without its data
        return True
    with audit.collect(quietly=True):
        splits = run_data.own_splits(kind.read, run, data)
    run_data.require_unchanged(splits, run)
    record = run.read_data_record()
    return not record or record.test_digest == run_data.digest_of_test(splits)


def is_finished(kind: type[Experiment], run: RunFolder, config: ExperimentConfig) -> bool:
    """Whether a begun run needs no more work. Refuses changes that it cannot go on with."""
    prolonged = SCHEDULE & _changed_settings(kind, run, config)
    has_results = run.metrics_file.exists() and run.weights_file.exists()
    if has_results and not prolonged and _results_are_current(kind, run, config):
        return True
    if run.weights_file.exists() and not has_checkpoints(run) and kind.load(run).has_epochs:
        raise InputError(
            f"{run.folder} has no checkpoints left to go on from. Start from its weights in "
            f"another --workdir, with --config.train.init_from={run.folder}."
        )
    return False


def first_params(experiment: Experiment, training: Dataset) -> Params:
    first = training.load(training.arrange(None)[0][:1], slice(1))
    init = compiled(lambda seed, *inputs: experiment.task.init(random_key(seed), *inputs))
    seed, example = np.uint32(experiment.config.seed % 2**32), jax.tree.map(lambda x: x[0], first)
    return jax.device_get(init(seed, example, experiment.pretrained(training)))


def _train(experiment: Experiment, splits: dict[str, Dataset], run: RunFolder) -> dict[str, Scores]:
    config, seed = experiment.config.train.scaled(), experiment.config.seed
    if experiment.config.train.batch_scale > 1:
        logger.info(
            "With train.batch_scale=%d, a batch has %d sentences and the learning rate is %.2g.",
            *(experiment.config.train.batch_scale, config.batch_size, config.learning_rate),
        )
    replicas = Replicas.for_config(config)
    training = splits["train"]
    loader = Loader(training, replicas, config.batch_size, seed=seed, parts=config.accumulation)
    loader.report_waste()
    predictor = Predictor([experiment])

    val, variants = splits["val"], experiment.variants(training, splits["val"])

    def validate(weights: Params) -> tuple[Params, Scores]:
        forms = (weights | variant for variant in variants)
        scored = [(each, predictor.validate([predictor.place(each)], val)) for each in forms]
        return max(scored, key=lambda each: quality(each[1], experiment.task))

    params = first_params(experiment, training)
    if not has_checkpoints(run) and (earlier := earlier_run(type(experiment), experiment.config)):
        known = len(type(experiment).load(earlier).vocabulary)
        trained = {n: w for n, w in load_weights(earlier).items() if n not in experiment.refitted}
        params = extend_vocabulary(params, trained, known, len(experiment.vocabulary) - known)
    predictor.compile_ahead([params | variants[0]], val)
    trainer = Trainer(experiment.task, config, seed, loader.steps_per_epoch, params)
    fit(trainer, replicas, loader, validate, run, score_start=experiment.works_untrained)
    hosts.wait_for_all()  # for the leader's last checkpoint
    if hosts.is_leader():
        _draw_curves(experiment, run)
    return _finish(experiment, predictor, splits, run, load_best(run), {})


def _draw_curves(experiment: Experiment, run: RunFolder) -> None:
    from whenwhat.plots import learning_curves

    picture = io.BytesIO()
    curves = learning_curves({"": [run.history_file]}, experiment.task.headline)
    curves.savefig(picture, format="png")
    replace_file(run.curves_file, picture.getvalue())


def _fit_at_once(
    experiment: Experiment, splits: dict[str, Dataset], run: RunFolder
) -> dict[str, Scores]:
    weights, scores = experiment.fit_at_once(splits["train"])
    with contextlib.closing(History(run, 0)) as history:
        history.write(0, {})
    return _finish(experiment, Predictor([experiment]), splits, run, weights, scores)


def _finish(
    experiment: Experiment,
    predictor: Predictor,
    splits: dict[str, Dataset],
    run: RunFolder,
    weights: Params,
    training_scores: dict[str, Scores],
) -> dict[str, Scores]:
    def predict(weights: Params, split: Dataset) -> list[object]:
        return predictor.predict([predictor.place(weights)], split)

    training = splits.pop("train")
    if "val" in splits:
        weights = experiment.finish(weights, training, splits["val"], predict)
    metrics: dict[str, Scores] = {}
    for name, split in splits.items():
        predictions, marks = predictor.evaluate([predictor.place(weights)], name, split)
        metrics |= {name: each.scores() for name, each in marks.items()}
        if hosts.is_leader():
            write_json_lines(run.predictions / f"{name}.jsonl", predictions)
    metrics |= training_scores
    if hosts.is_leader():
        save_weights(run, weights)
        write_json(run.metrics_file, metrics)  # last, since it marks the run as finished
    hosts.wait_for_all()
    return metrics
