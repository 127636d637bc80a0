"""The model packages' public names. `lazy_loader` can take them only from within this package."""

from gebc_jax.serving.captioner import Caption, Captioner, Change
from hlgt_jax.serving.grounder import Answer, Moment

__all__ = ["Answer", "Caption", "Captioner", "Change", "Moment"]
