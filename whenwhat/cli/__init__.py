"""The command line."""

from whenwhat.cli.process import main, tune_process

__all__ = ["main", "tune_process"]
