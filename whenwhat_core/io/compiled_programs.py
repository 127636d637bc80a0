"""Keeping JAX's cache of compiled programs free of files that were cut short.

JAX writes a program in place and never replaces one. So after a full disk or a kill, it would warn
about the broken file, and compile again, in every later command.
"""

import contextlib
import importlib
import os
import sys
import time
import zlib
from pathlib import Path

from whenwhat_core.io.cache import COMPILED

_ZSTANDARD_START = b"\x28\xb5\x2f\xfd"
# File systems record times this coarsely at worst, in seconds.
_CLOCK_TICK = 2.0


def _is_whole(content: bytes) -> bool:
    """JAX compresses with Zstandard if Python has it, and else with zlib. Both notice a cut."""
    decompress = zlib.decompress
    if content.startswith(_ZSTANDARD_START):
        for module in ("zstandard", "compression.zstd"):
            with contextlib.suppress(ImportError):
                decompress = importlib.import_module(module).decompress
    try:
        decompress(content)
    except Exception:  # each module has an error class of its own
        return False
    return True


def checked_compilation_folder() -> Path:
    """The folder for `jax_compilation_cache_dir`, with any broken programs removed.

    Only the files that were written since the last check are read.
    """
    stamp, started = COMPILED.folder / ".whenwhat-checked", time.time() - _CLOCK_TICK
    # A cache that is absent or read-only needs no check, and any other error puts it off.
    with contextlib.suppress(OSError):
        checked = stamp.stat().st_mtime if stamp.exists() else 0.0
        for file in COMPILED.entries():
            is_new = file.name.endswith("-cache") and file.stat().st_mtime >= checked
            if is_new and not _is_whole(file.read_bytes()):
                file.unlink(missing_ok=True)
        stamp.touch()
        os.utime(stamp, (started, started))
    return COMPILED.folder


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache unless the user has. It does not import JAX."""
    jax = sys.modules.get("jax")
    if os.environ.get("JAX_COMPILATION_CACHE_DIR") or (
        jax and jax.config.jax_compilation_cache_dir
    ):
        return
    settings = {
        "jax_compilation_cache_dir": str(checked_compilation_folder()),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        if jax:
            jax.config.update(name, value)
        else:
            os.environ[name.upper()] = str(value)
