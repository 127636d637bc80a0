"""Keeping compiled programs between commands, in JAX's persistent cache."""

import contextlib
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from whenwhat_core.io.cache import COMPILED

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache unless the user has. It does not import JAX."""
    jax = sys.modules.get("jax")
    if os.environ.get("JAX_COMPILATION_CACHE_DIR") or (
        jax and jax.config.jax_compilation_cache_dir
    ):
        return
    settings = {
        "jax_compilation_cache_dir": str(COMPILED.folder),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        if jax:
            jax.config.update(name, value)
        else:
            os.environ[name.upper()] = str(value)
    _replace_unreadable_programs(COMPILED.folder)


def _replace_unreadable_programs(folder: Path) -> None:
    """JAX never overwrites a program that a full disk or a kill cut short, and warns each time.

    The warning names only the function. So all its programs are removed, to be compiled again.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if found := _UNREADABLE.match(str(message)):
            with contextlib.suppress(OSError):  # in a read-only cache, the warning stands
                for file in folder.glob(f"{found[1]}-*-cache"):
                    file.unlink(missing_ok=True)
                return
        show(message, *details, **more)

    warnings.showwarning = remove_or_show
