"""What the models share: layers, the training loop, the mesh and the run folder."""

# The top-level packages, which are also the names of their loggers.
PACKAGES = ("whenwhat", "hlgt_jax", "gebc_jax", "input_pipeline", "whenwhat_core")
