"""The training loop, its step, and what it needs from a model."""
