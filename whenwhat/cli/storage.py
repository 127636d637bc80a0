"""The command `convert`."""

import logging
from argparse import Namespace
from pathlib import Path

from whenwhat.cli.parsing import NewCommand

logger = logging.getLogger(__name__)


def register(command: NewCommand) -> None:
    add = command(convert, "Turn a backbone's PyTorch weights into safetensors.")
    add("weights", metavar="WEIGHTS", help="a .pth or .bin file, a folder or a hub name")
    add("out", type=Path, metavar="OUT", help="the folder to write")


def convert(args: Namespace) -> None:
    from whenwhat_core.backbones.convert import convert

    convert(args.weights, args.out)
    logger.info("Wrote %s. Name it as a backbone.", args.out)
