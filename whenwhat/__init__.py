"""When does a sentence happen in a video, and what changed at this moment?"""

import importlib
from typing import TYPE_CHECKING, Any

from whenwhat_core.errors import InputError

if TYPE_CHECKING:
    from gebc_jax.serving.captioner import Caption, Captioner, Change
    from hlgt_jax.grounder import Answer, Grounder, Moment
    from hlgt_jax.search import Found
    from whenwhat.library import Library, Result
    from whenwhat.settings import load_config
    from whenwhat.training import train

__all__ = [
    "Answer",
    "Caption",
    "Captioner",
    "Change",
    "Found",
    "Grounder",
    "InputError",
    "Library",
    "Moment",
    "Result",
    "load_config",
    "train",
]

# Imported on first use, so that the command line starts without JAX.
_MODULES = {
    "Caption": "gebc_jax.serving.captioner",
    "Change": "gebc_jax.serving.captioner",
    "Captioner": "gebc_jax.serving.captioner",
    "Answer": "hlgt_jax.grounder",
    "Found": "hlgt_jax.search",
    "Library": "whenwhat.library",
    "Result": "whenwhat.library",
    "Grounder": "hlgt_jax.grounder",
    "Moment": "hlgt_jax.grounder",
    "load_config": "whenwhat.settings",
    "train": "whenwhat.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'whenwhat' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
