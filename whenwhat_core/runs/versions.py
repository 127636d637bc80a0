"""Which code and libraries trained a run, and what has changed since."""

import contextlib
import functools
import hashlib
import platform
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from whenwhat_core import PACKAGES

LIBRARIES = ("whenwhat", "jax", "jaxlib", "flax", "optax", "numpy", "grain", "orbax-checkpoint")
_ROOT = Path(__file__).parents[2]  # the folder that holds the packages


def source_digest(root: Path) -> str:
    """Changes with any edit of the packages' code, but not with the kind of line ending."""
    content = hashlib.sha256()
    names = (
        path.relative_to(root).as_posix()
        for package in PACKAGES
        for path in (root / package).rglob("[!.]*.py")
    )
    # A wheel also holds the configs, which a run records as its settings.
    for name in sorted(name for name in names if "shipped-configs" not in name):
        content.update(name.encode() + (root / name).read_bytes().replace(b"\r\n", b"\n"))
    return content.hexdigest()[:12]


def _commit() -> str:
    """Empty unless the code is in a Git checkout."""
    if not ((_ROOT / ".git").exists() and (git := shutil.which("git"))):
        return ""
    command = [git, "-C", str(_ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@functools.cache
def current_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"code": source_digest(_ROOT), "commit": _commit()}
    versions["python"] = platform.python_version()
    for name in LIBRARIES:
        # whenwhat is not installed if it runs from a bare checkout.
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def changes_since(recorded: Mapping[str, str]) -> list[str]:
    """Each version that differs now, as `name old -> new`. A commit alone changes no code."""
    now = current_versions()
    changed = [name for name in recorded if name in now and recorded[name] != now[name]]
    if "code" not in changed:
        changed = [name for name in changed if name != "commit"]
    return [f"{name} {recorded[name] or 'none'} -> {now[name] or 'none'}" for name in changed]
