"""The commands `train` and `check`."""

import itertools
import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from whenwhat.cli.parsing import Add, NewCommand, add_hosts
from whenwhat.cli.report import listing, table
from whenwhat_core.errors import InputError
from whenwhat_core.io.paths import local_or_gcs

if TYPE_CHECKING:
    from ml_collections import ConfigDict

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(train, "Train a model, or resume. Change a setting with --config.NAME=X.")
    _add_config(add)
    add_hosts(add)

    add = command(check, "Audit a config's data, and list all that is wrong with it.")
    _add_config(add)
    add("--json", action="store_true", help="print one JSON object")


def _add_config(add: Add) -> None:
    add("--config", required=True, help="a file or a shipped name, such as demo or tacos:paper")
    add("--workdir", help="the run's folder (default: runs/CONFIG)")


def _config(args: Namespace) -> tuple["ConfigDict", Path]:
    from whenwhat import settings

    config = settings.load_config(args.config)
    settings.override(config, args.overrides)
    return config, local_or_gcs(args.workdir or settings.default_workdir(args.config), "--workdir")


def check(args: Namespace) -> None:
    from input_pipeline import audit
    from whenwhat.checking import check_data, resolve
    from whenwhat_core.runs.folder import RunFolder

    config, workdir = _config(args)
    counts: list[str] = []
    with audit.collect(quietly=True) as findings:
        try:
            check_data(*resolve(config), RunFolder(workdir), begun=False, counts=counts)
        except InputError as error:
            if findings and not args.json:
                raise InputError(f"{error}\nAdd --json to list every finding in full.") from None
            raise
        finally:
            if args.json:
                print(json.dumps({"counts": counts, "findings": findings}, ensure_ascii=False))
    if not args.json:
        print("\n".join([*counts, *listing(findings)]))
    logger.info("The data can be trained on.")


def train(args: Namespace) -> None:
    config, workdir = _config(args)

    from whenwhat import training
    from whenwhat.run_data import AnnotationsChanged

    try:
        print(table(training.train(config, workdir)))
    except AnnotationsChanged as error:
        raise InputError(
            f"{error} To go on from its weights:\n  {_retrain(args, workdir)}"
        ) from None
    logger.info("The run is in %s.", workdir)
    if config.data.demo_videos:
        _suggest_question(workdir, config.task)


def _retrain(args: Namespace, workdir: Path) -> str:
    """The same command, for a new run that starts from this one."""
    folders = (workdir.with_name(f"{workdir.name}-{number}") for number in itertools.count(2))
    free = next(folder for folder in folders if not folder.exists())
    settings = args.overrides | {"train.init_from": workdir}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    return shlex.join(["whenwhat", "train", f"--config={args.config}", f"--workdir={free}", *flags])


def _suggest_question(workdir: Path, task: str) -> None:
    from input_pipeline.annotations.boundaries import read_boundaries
    from input_pipeline.annotations.sentences import read_sentences

    video = str(workdir / "data" / "videos" / "test-0.mp4")
    if task == "grounding":
        sentence = read_sentences(workdir / "data" / "test.jsonl")[1]
        command = ["ground", str(workdir), video, sentence.text]
        truth = "{:g} to {:g} s".format(*sentence.spans[0])
    else:
        boundary = read_boundaries(workdir / "data" / "test_boundaries.json")[1]
        command = ["caption", str(workdir), "--video", video, "--at", f"{boundary.time:g}"]
        truth = "; ".join(boundary.captions or ())
    logger.info("Ask it something (the truth is: %s):\n  whenwhat %s", truth, shlex.join(command))
