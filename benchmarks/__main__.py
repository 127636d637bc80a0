"""python -m benchmarks [--only GROUP] [--json]"""

import argparse
import importlib
import json
import logging
import os
import tempfile
from pathlib import Path

from whenwhat.cli import tune_process

# Each group is a function of that name in the module given here.
GROUPS = {
    "paper": "models",
    "grounding": "models",
    "captioning": "models",
    "loading": "data",
    "scoring": "data",
    "extraction": "data",
    "commands": "interfaces",
    "lengths": "interfaces",
    "growth": "growth",
}
# These run only with --only.
ON_REQUEST = {
    "sentences": "library",
    "repeats": "library",
    "footage": "library",
    "decoders": "library",
    "scale": "data",
    "accelerator": "accelerator",
    "compile": "compilation",
}


def _formatted(value: object) -> str:
    return str(value) if isinstance(value, str | bool) else f"{value:,.4g}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Times whenwhat on generated data."
    )
    parser.add_argument("--only", choices=[*GROUPS, *ON_REQUEST], action="append")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    parser.add_argument(
        "--config", action="append", help="for compile: only this config, or search"
    )
    parser.add_argument(
        "--lower-only", action="store_true", help="for compile: only count shapes and products"
    )
    args = parser.parse_args()
    options = {"compile": {"configs": args.config, "lower_only": args.lower_only}}
    tune_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="whenwhat-benchmarks-") as scratch:
        os.environ["WHENWHAT_CACHE"] = str(Path(scratch, "cache"))
        # `accelerator` comes first, since it starts processes that need the device to be free.
        for group in sorted(args.only or GROUPS, key=lambda group: group != "accelerator"):
            module = importlib.import_module(f"benchmarks.{(GROUPS | ON_REQUEST)[group]}")
            for result in getattr(module, group)(Path(scratch), **options.get(group, {})):
                figures = "  ".join(
                    f"{k} {_formatted(v)}" for k, v in result.items() if k != "name"
                )
                line = json.dumps(result) if args.json else f"{result['name']:30}{figures}"
                print(line, flush=True)


if __name__ == "__main__":
    main()
