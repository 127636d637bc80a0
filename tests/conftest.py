import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Four virtual devices, and programs that compile quickly rather than run quickly.
os.environ["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Gives the tests, and the processes that they start, one cache of their own."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="whenwhat-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["WHENWHAT_CACHE"] = cache.name
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(os.environ["WHENWHAT_CACHE"], "compiled"))


def pytest_collection_modifyitems(items):
    """The file that starts real processes goes first, so that no core is left idle at the end."""
    items.sort(key=lambda item: item.path.stem != "test_failures")


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its output or, if it must fail, its error."""
    from whenwhat.cli import main

    def cli(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        cli.out, cli.err = capsys.readouterr()
        assert status == int(fails), cli.err
        return cli.err if fails else cli.out

    return cli


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """Undoes the command line's logging set-up."""
    import logging

    from whenwhat_core import PACKAGES

    for logger in map(logging.getLogger, PACKAGES):
        logger.handlers, logger.propagate = [], True
