"""The commands `evaluate`, `predict`, `score` and `export`."""

import gc
import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whenwhat.cli.parsing import Add, NewCommand, add_hosts, positive
from whenwhat.cli.report import evaluation_tables, table
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import as_path

if TYPE_CHECKING:
    from whenwhat.evaluation import Ensemble

logger = logging.getLogger(__name__)

# Flags that stand in for the settings of the same names in a run's `config.data`.
DATA_FLAGS = ("features", "motion", "regions", "durations")


def register(command: NewCommand) -> None:
    add = command(evaluate, "Score runs on a split, and again with the wrong videos.")
    _add_runs_and_data(add)
    add("--split", choices=("train", "val", "test"), help="default: test if labelled, or val")
    add("--annotations", type=as_path, metavar="FILE", help="score these in place of a split")
    add("--ensemble", action="store_true", help="score the runs as one model, not one by one")
    _add_scoring(add)

    add = command(predict, "Write predictions for a file, labelled or not.")
    _add_runs_and_data(add)
    add("--annotations", type=as_path, required=True, metavar="FILE")
    add("--out", type=as_path, required=True, metavar="FILE", help="JSON Lines, or CSV if x.csv")
    add("--submission", action="store_true", help="write the challenge's zip of val and test")

    add = command(score, "Score anyone's predictions, of spans or of captions.")
    add("annotations", type=as_path, metavar="ANNOTATIONS")
    add("predictions", type=as_path, metavar="PREDICTIONS")
    add(
        "--durations", type=_paths, default=(), metavar="FILES", help="if the annotations have none"
    )
    _add_scoring(add)

    add = command(export, "Write a run as an artefact that JAX runs without whenwhat.")
    add("run", metavar="RUN")
    add("out", type=as_path, metavar="OUT")
    add("--rows", type=positive, help="for grounding: room for a video (default: max_rows, or 512)")


def _add_runs_and_data(add: Add) -> None:
    add_hosts(add)
    add("runs", nargs="+", metavar="RUN", help="or a backbone with a text tower")
    for name in DATA_FLAGS:
        add(f"--{name}", metavar="PATHS", help=f"default: the run's data.{name}")
    add("--beam", type=int, help="for captions; default: the run's decode.beam")


def _add_scoring(add: Add) -> None:
    add("--strict", action="store_true", help="a hit is IoU above the threshold, as in the paper")
    add("--spice", dest="with_spice", action="store_true", help="add SPICE and AVG; downloads")
    add("--json", action="store_true", help="print JSON, unrounded")


def _paths(argument: str) -> list[Path]:
    from input_pipeline.config import as_paths

    return as_paths(argument)


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name)}


def _scoring(args: Namespace, task: str) -> dict[str, Any]:
    """The options that the task's `score` takes."""
    if args.strict and task != "grounding":
        raise InputError("--strict is for grounding, but these are captions.")
    if args.with_spice and task != "captioning":
        raise InputError("--spice is for captions, but this is grounding.")
    return _given(args, "strict", "with_spice")


def _ensemble(folders: list[str], args: Namespace) -> "Ensemble":
    from whenwhat.evaluation import Ensemble

    return Ensemble(folders, {"decode.beam": args.beam} if args.beam else {})


def evaluate(args: Namespace) -> None:
    from whenwhat.evaluation import summarize

    if args.split and args.annotations:
        raise InputError("Give --split or --annotations, not both.")
    results = []
    for folders in [args.runs] if args.ensemble else [[run] for run in args.runs]:
        ensemble = _ensemble(folders, args)
        scoring = _scoring(args, ensemble.experiment.task_name)
        results.append(
            ensemble.evaluate(args.split, args.annotations, _given(args, *DATA_FLAGS), **scoring)
        )
    summary = summarize(results)
    print(json.dumps(summary) if args.json else evaluation_tables(summary, strict=args.strict))


def predict(args: Namespace) -> None:
    from whenwhat import prediction_files
    from whenwhat.outputs import check_output

    paths = _given(args, *DATA_FLAGS)
    inputs = [path for each in paths.values() for path in _paths(each)]
    check_output(args.out, [args.annotations, *inputs], runs=args.runs)
    if args.submission and prediction_files.is_csv(args.out):
        raise InputError(f"--submission writes a zip file, which {args.out} does not name.")

    from whenwhat_core.devices import hosts

    ensemble = _ensemble(args.runs, args)
    predictions = ensemble.predict(args.annotations, paths)
    val = ensemble.predict(None, paths) if args.submission else []
    if not hosts.is_leader():
        return
    task = ensemble.experiment.task_name
    if args.submission:
        prediction_files.write_submission(args.out, task, {"val": val, "test": predictions})
    else:
        prediction_files.write_predictions(args.out, task, predictions)
    logger.info("Wrote %s predictions to %s.", f"{len(predictions):,}", args.out)


def score(args: Namespace) -> None:
    from whenwhat.prediction_files import read_predictions

    gc.set_threshold(0)  # everything that is read stays in use, so there is no garbage to find
    task, predictions = read_predictions(args.predictions)
    scoring = _scoring(args, task)
    if task == "captioning":
        from gebc_jax.training import metrics as caption_metrics
        from input_pipeline.annotations.boundaries import read_boundaries

        marks = caption_metrics.mark(read_boundaries(args.annotations), predictions, **scoring)
    else:
        from hlgt_jax.training import metrics
        from input_pipeline.annotations.sentences import read_sentences

        sentences = read_sentences(args.annotations, args.durations)
        marks = metrics.mark(sentences, predictions, **scoring)
    scores = marks.scores()
    print(json.dumps(scores) if args.json else table({"score": scores}, strict=args.strict))


def export(args: Namespace) -> None:
    from whenwhat.export import export
    from whenwhat_core.runs.folder import RunFolder

    description = export(RunFolder(args.run), args.out, args.rows)
    logger.info("Wrote %s, and its inputs and vocabulary to %s.", args.out, description)
