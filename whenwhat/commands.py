"""What each command does. Imports are local, so that a command loads only what it needs."""

import json
import logging
import shlex
from argparse import Namespace
from pathlib import Path

from whenwhat.report import table
from whenwhat_core.errors import InputError

logger = logging.getLogger(__name__)


def train(args: Namespace) -> None:
    from whenwhat import settings

    config = settings.load_config(args.config)
    settings.override(config, args.overrides)
    workdir = args.workdir or settings.default_workdir(args.config)

    from whenwhat import training

    print(table([training.train(config, workdir)]))
    logger.info("The run is in %s.", workdir)
    if config.data.demo_videos:
        _suggest_question(workdir)


def _suggest_question(workdir: Path) -> None:
    from input_pipeline.annotations import read_sentences

    sentence = read_sentences(workdir / "data" / "test.jsonl")[1]
    features = workdir / "data" / "features" / f"{sentence.video}.npy"
    command = shlex.join(["whenwhat", "ground", str(workdir), str(features), sentence.text])
    logger.info("Ask it something (the truth is %g to %g s):\n  %s", *sentence.spans[0], command)


def evaluate(args: Namespace) -> None:
    from whenwhat import evaluation
    from whenwhat_core.run import Run

    runs = [evaluation.evaluate(Run(run), args.split, strict=args.strict) for run in args.runs]
    if any(run.keys() != runs[0].keys() for run in runs):
        raise InputError("These runs have different splits. Choose one with --split.")
    if args.json:
        print("\n".join(map(json.dumps, runs)))
    else:
        print(table(runs, strict=args.strict))


def predict(args: Namespace) -> None:
    from whenwhat import evaluation
    from whenwhat_core.files import write_json_lines
    from whenwhat_core.run import Run

    if args.out.exists() and args.out.samefile(args.annotations):
        raise InputError(f"--out would overwrite the annotations, {args.annotations}.")
    predictions = evaluation.predict(Run(args.run), args.annotations, args.features, args.durations)
    write_json_lines(args.out, predictions)
    logger.info("Wrote %s predictions to %s.", f"{len(predictions):,}", args.out)


def score(args: Namespace) -> None:
    from hlgt_jax import metrics
    from hlgt_jax.predictions import read_predictions
    from input_pipeline.annotations import read_sentences
    from input_pipeline.config import as_paths

    sentences = read_sentences(args.annotations, as_paths(args.durations))
    scores = metrics.score(sentences, read_predictions(args.predictions), strict=args.strict)
    print(json.dumps(scores) if args.json else table([{"score": scores}], strict=args.strict))


def ground(args: Namespace) -> None:
    import msgspec

    from hlgt_jax.grounder import Grounder
    from hlgt_jax.predictions import Prediction
    from input_pipeline.config import as_paths

    grounder = Grounder.load(args.run)
    video = grounder.encode(args.video, duration=args.duration, video_id=args.id)
    name = args.id or as_paths(args.video)[0].stem
    answers = grounder.ground(video, args.sentences)
    for qid, (sentence, moments) in enumerate(zip(args.sentences, answers, strict=True)):
        if args.json:
            line = Prediction(qid=qid, vid=name, query=sentence, pred_relevant_windows=[*moments])
            print(msgspec.json.encode(line).decode())
        else:
            print(sentence)
            for start, end, worth in moments[:3]:
                print(f"  {start:7.1f} to {end:7.1f} s   score {worth:.2f}")
