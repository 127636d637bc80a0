"""The model packages' public names. `lazy_loader` can take them only from within this package."""

from gebc_jax.captioner import Captioner
from gebc_jax.results import Caption, Change
from hlgt_jax.grounder import Answer, Grounder, Moment
from hlgt_jax.search import Found

__all__ = ["Answer", "Caption", "Captioner", "Change", "Found", "Grounder", "Moment"]
