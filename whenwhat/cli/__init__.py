"""The command line."""

from whenwhat.cli.process import PACKAGES, main, tune_process

__all__ = ["PACKAGES", "main", "tune_process"]
