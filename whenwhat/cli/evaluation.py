"""The commands `evaluate`, `compare`, `predict`, `score` and `export`."""

import gc
import json
import logging
from argparse import Namespace
from dataclasses import asdict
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
    add("--errors", type=as_path, metavar="FILE", help="list examples, worst first; x.csv for CSV")
    _add_scoring(add)

    add = command(compare, "Compare runs and anyone's predictions: a row for each, seeds grouped.")
    add("runs", nargs="+", metavar="RUN_OR_PREDICTIONS", help="the first is the baseline")
    add("--split", choices=("val", "test"), help="the first run's; default: test if labelled")
    add("--annotations", type=as_path, metavar="FILE", help="score these in place of a split")
    add("--out", type=as_path, metavar="FILE", help=".csv, .md, .tex, .json, .txt; .png for curves")
    _add_data(add)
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
    _add_data(add)
    add("--beam", type=int, help="for captions; default: the run's decode.beam")


def _add_data(add: Add) -> None:
    for name in DATA_FLAGS:
        add(f"--{name}", metavar="PATHS", help=f"default: the run's data.{name}")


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


def _check_output(out: Path, args: Namespace) -> None:
    from whenwhat.outputs import check_output

    inputs = [path for each in _given(args, *DATA_FLAGS).values() for path in _paths(each)]
    inputs += [*_given(args, "annotations").values(), *map(as_path, args.runs)]
    check_output(out, inputs, runs=args.runs)


def _check_choice_of_split(args: Namespace) -> None:
    if args.split and args.annotations:
        raise InputError("Give --split or --annotations, not both.")


def evaluate(args: Namespace) -> None:
    _check_choice_of_split(args)
    if args.errors:
        if args.runs[1:] and not args.ensemble:
            raise InputError("--errors lists one model's errors. Name one run, or add --ensemble.")
        _check_output(args.errors, args)

    from whenwhat.evaluation import require_same_settings, summarize
    from whenwhat.prediction_files import write_errors
    from whenwhat_core.devices import hosts

    if not args.ensemble:
        require_same_settings(args.runs)
    results = []
    for folders in [args.runs] if args.ensemble else [[run] for run in args.runs]:
        ensemble = _ensemble(folders, args)
        scoring = _scoring(args, ensemble.experiment.task_name)
        results.append(
            ensemble.evaluate(args.split, args.annotations, _given(args, *DATA_FLAGS), **scoring)
        )
    summary = summarize(results)
    if args.errors and hosts.is_leader():
        marks = next(iter(results[0].values()))
        write_errors(args.errors, ensemble.experiment.task_name, marks)
        logger.info("Wrote %s examples to %s, worst first.", f"{len(marks.items):,}", args.errors)
    print(json.dumps(summary) if args.json else evaluation_tables(summary, strict=args.strict))


def compare(args: Namespace) -> None:
    from whenwhat import comparison
    from whenwhat.cli import comparison_report

    _check_choice_of_split(args)
    if args.out:
        comparison_report.check_ending(args.out)
        _check_output(args.out, args)
    entries = comparison.open_entries(args.runs)
    paths, scoring = _given(args, *DATA_FLAGS), _scoring(args, entries[0].task)
    result = comparison.compare(entries, args.annotations, args.split, paths, **scoring)
    if args.out:
        comparison_report.write(result, args.out)
        logger.info("Wrote %s.", args.out)
    print(json.dumps(asdict(result)) if args.json else comparison_report.as_text(result))


def predict(args: Namespace) -> None:
    from whenwhat import prediction_files

    paths = _given(args, *DATA_FLAGS)
    _check_output(args.out, args)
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
    from whenwhat.prediction_files import metrics, read_annotations, read_predictions

    gc.set_threshold(0)  # everything that is read stays in use, so there is no garbage to find
    task, predictions = read_predictions(args.predictions)
    scoring = _scoring(args, task)
    records = read_annotations(task, args.annotations, args.durations)
    scores = metrics(task).mark(records, predictions, **scoring).scores()
    print(json.dumps(scores) if args.json else table({"score": scores}, strict=args.strict))


def export(args: Namespace) -> None:
    from whenwhat.export import export
    from whenwhat_core.runs.folder import RunFolder

    description = export(RunFolder(args.run), args.out, args.rows)
    logger.info("Wrote %s, and its inputs and vocabulary to %s.", args.out, description)
