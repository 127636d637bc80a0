"""python -m benchmarks [--only GROUP] [--json]"""

import argparse
import importlib
import json
import logging
import os
import tempfile
from pathlib import Path

from whenwhat.cli import tune_process

# The module with the function of each group's name. The last ones run only when asked for.
GROUPS = {
    "paper": "models",
    "grounding": "models",
    "captioning": "models",
    "loading": "data",
    "scoring": "data",
    "extraction": "data",
    "commands": "interfaces",
    "lengths": "interfaces",
}
ON_REQUEST = {"scale": "data", "accelerator": "accelerator"}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Times whenwhat on generated data."
    )
    parser.add_argument("--only", choices=[*GROUPS, *ON_REQUEST], action="append")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    args = parser.parse_args()
    tune_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="whenwhat-benchmarks-") as scratch:
        os.environ["WHENWHAT_CACHE"] = str(Path(scratch, "cache"))
        for group in args.only or GROUPS:
            module = importlib.import_module(f"benchmarks.{(GROUPS | ON_REQUEST)[group]}")
            for row in getattr(module, group)(Path(scratch)):
                figures = "  ".join(f"{k} {v:,.4g}" for k, v in row.items() if k != "name")
                print(json.dumps(row) if args.json else f"{row['name']:30}{figures}", flush=True)


if __name__ == "__main__":
    main()
